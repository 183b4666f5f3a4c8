package rocketmq

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
)

const (
	// checkWorkers bounds the database connections that check-backs take.
	checkWorkers = 4
	// checkBacklog is generous because a broker asks about all its half messages
	// at once, and counts a question that we drop as one of its tries.
	checkBacklog = 16384
)

// checker keeps a producer known to every broker, and answers their check-backs.
// The client's own transactional producer is known only to brokers that it has
// sent to, so one that restarts and stays idle is never asked.
type checker struct {
	conn   *conn
	group  string
	ledger Ledger
	client *remoting.Client
	checks chan check
	wake   chan struct{}
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// open has the ids that are queued or being settled, so that the questions
	// about one slow transaction do not come to hold every worker.
	open sync.Map
}

type check struct {
	half remoting.Half
	id   string
}

func startChecker(conn *conn, group string, ledger Ledger) *checker {
	ctx, cancel := context.WithCancel(context.Background())
	c := &checker{
		conn: conn, group: group, ledger: ledger, cancel: cancel,
		checks: make(chan check, checkBacklog),
		wake:   make(chan struct{}, 1),
	}
	c.client = remoting.NewClient(conn.cfg.remoting, remoting.Events{CheckBack: c.asked, Disconnected: func() { signal(c.wake) }})
	c.tasks.Go(func() { c.stayKnown(ctx) })
	for range checkWorkers {
		c.tasks.Go(func() { c.work(ctx) })
	}
	return c
}

func (c *checker) stop() {
	c.cancel()
	c.tasks.Wait()
	c.client.Close()
}

func (c *checker) stayKnown(ctx context.Context) {
	id := newClientID()
	var retry retrier
	var brokers []remoting.Broker
	for ctx.Err() == nil {
		// All clusters, since a topic may have been created anywhere.
		fresh, err := c.conn.admin.Brokers(ctx)
		if len(fresh) > 0 {
			brokers = fresh
		}
		_, joinErr := remoting.AskAll(ctx, addrsOf(brokers), func(ctx context.Context, addr string) (struct{}, error) {
			return struct{}{}, c.client.JoinProducers(ctx, addr, id, c.group)
		})
		err = errors.Join(err, joinErr)
		if err != nil {
			backoff.Sleep(ctx, retry.failed(ctx, c.conn.cfg.Logger, "register for check-backs", err))
			continue
		}
		retry.succeeded()
		select {
		case <-ctx.Done():
		case <-c.wake:
		case <-time.After(syncInterval):
		}
	}
}

func (c *checker) asked(half remoting.Half, msg *primitive.MessageExt) {
	id := msg.GetProperty(propertyTransaction)
	if half.ProducerGroup != c.group || txKey(id).Validate() != nil {
		// The ledger knows nothing of it, and "roll back" could lose it.
		c.conn.cfg.Logger.Error("rocketmq: asked about another client's transaction; give each its own producer group",
			"group", half.ProducerGroup, "message", half.MessageID)
		return
	}
	if _, open := c.open.LoadOrStore(id, nil); open {
		return
	}
	select {
	case c.checks <- check{half, id}:
	default:
		c.open.Delete(id)
	}
}

func (c *checker) work(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case q := <-c.checks:
			committed, err := settle(ctx, c.ledger, q.id, c.conn.cfg.PublishTimeout)
			if err == nil {
				err = c.client.EndTransaction(ctx, q.half, committed)
			}
			c.open.Delete(q.id)
			if err != nil && ctx.Err() == nil {
				c.conn.cfg.Logger.Warn("rocketmq: cannot answer a check-back; the broker asks a limited number of times",
					"topic", q.half.Topic, "transaction", q.id, "error", err)
			}
		}
	}
}

func settle(ctx context.Context, ledger Ledger, id string, timeout time.Duration) (committed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return ledger.Settle(ctx, txKey(id))
}
