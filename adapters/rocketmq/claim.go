package rocketmq

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/window"
)

const (
	// handoverGrace is the longest wait for a queue's last owner to commit and unlock.
	handoverGrace = 3 * time.Second
	handoverPoll  = 50 * time.Millisecond
	// commitInterval is the least time between two commits on one queue.
	commitInterval = 50 * time.Millisecond
)

// claim reads one queue into the window, and commits what is acked.
type claim struct {
	sub   *subscription
	queue remoting.Queue
	log   *slog.Logger

	cancel   context.CancelFunc
	released bool // only the subscription's sync touches it
	done     chan struct{}
	err      error // of the last commit; set before done is closed

	// at is how far the queue has been read. Others may look at it once done is closed.
	at      position
	restart restart
	// sendBackFailing is set while send-backs fail, so that it is logged once.
	sendBackFailing atomic.Bool
}

// startClaim claims q, once this member's previous claim on it, if any, has ended.
func (s *subscription) startClaim(ctx context.Context, q remoting.Queue, previous *claim) *claim {
	ctx, cancel := context.WithCancel(ctx)
	c := &claim{sub: s, queue: q, log: s.log.With("queue", partition(q)), cancel: cancel, done: make(chan struct{})}
	s.tasks.Go(func() {
		defer close(c.done)
		defer cancel()
		if previous != nil {
			<-previous.done
			c.at = previous.at
		}
		c.run(ctx)
	})
	return c
}

func (c *claim) release() {
	c.released = true
	c.cancel()
}

func partition(q remoting.Queue) string { return q.BrokerName + "/" + strconv.Itoa(q.QueueId) }

func (c *claim) run(ctx context.Context) {
	c.awaitHandover(ctx)
	var from int64
	found := c.persist(ctx, "read the committed offset", func(addr string) (err error) {
		if from, err = c.sub.client.Offset(ctx, addr, c.sub.member.Group, c.queue); err != nil {
			return err
		}
		return c.checkEarlierReading(ctx, addr)
	})
	p := newProgress(from)
	for again := found; again; {
		c.read(ctx, p, from)
		if from, again = c.restart.take(); again {
			p = newProgress(-1)
			p.skipTo(from)
		}
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.sub.conn.cfg.CloseTimeout)
	defer cancel()
	c.err = c.onMaster(func(addr string) error {
		if err := c.commit(ctx, addr, p); err != nil {
			return fmt.Errorf("commit %s: %w", partition(c.queue), err)
		}
		_ = c.sub.client.Unlock(ctx, addr, c.sub.member, c.queue)
		return nil
	})
}

// awaitHandover lets the queue's last owner finish. The lock is a courtesy that
// spares repeats. Nothing depends on it, so a dead owner's is not waited out.
func (c *claim) awaitHandover(ctx context.Context) {
	for deadline := time.Now().Add(handoverGrace); ctx.Err() == nil; backoff.Sleep(ctx, handoverPoll) {
		var held []remoting.Queue
		err := c.onMaster(func(addr string) (err error) {
			held, err = c.sub.client.Lock(ctx, addr, c.sub.member, c.queue)
			return err
		})
		if err != nil || len(held) > 0 || len(c.sub.view.Load().members) == 1 || time.Now().After(deadline) {
			return
		}
	}
}

// read feeds the window from an offset on. It returns, with every message settled
// or released, when ctx or the window ends, or when a restart is asked for.
func (c *claim) read(ctx context.Context, p *progress, offset int64) {
	ctx, cancel := context.WithCancel(ctx)
	c.restart.interrupts(cancel)
	src := c.sub.win.Source(ctx)
	var committer sync.WaitGroup
	committer.Go(func() { c.commitAsAcked(ctx, p) })
	defer committer.Wait()
	defer src.Close()
	defer cancel()

	c.at = position{offset: offset}
	for {
		var msgs []remoting.Message
		var failed bool
		if !c.persist(ctx, "pull", func(addr string) (err error) {
			msgs, c.at, err = c.advance(ctx, addr, c.at)
			failed = failed || err != nil
			return err
		}) {
			return
		}
		if failed {
			// A broker that crashed has forgotten its last seconds of commits. Only now
			// is it known that the offset still belongs to the queue that it has.
			p.recommit()
		}
		for _, stored := range msgs {
			item, ok := c.item(ctx, stored)
			p.offsets.Track(stored.QueueOffset)
			if !ok || c.deliver(ctx, src, p, stored, item) != nil {
				return
			}
			offset = stored.QueueOffset + 1
		}
		if c.at.offset > offset {
			p.skipTo(c.at.offset)
			offset = c.at.offset
		}
	}
}

// item reports false if ctx ended first.
func (c *claim) item(ctx context.Context, stored remoting.Message) (window.Item, bool) {
	concurrent := c.sub.conn.cfg.concurrent
	msg, key := unmarshal(stored.MessageExt)
	delivery := oncemill.Delivery{
		Topic:     c.sub.topic,
		Partition: partition(c.queue),
		Offset:    stored.QueueOffset,
		Key:       key,
		Count:     int(stored.ReconsumeTimes) + 1,
	}
	if concurrent || c.queue.Topic != c.sub.member.Topics[0] {
		// The retry topic gives a message a new position, so none can identify it.
		delivery.Offset = -1
	}
	// The broker can send back only a whole record.
	item := window.Item{Message: msg, Delivery: delivery, HandBack: concurrent && !stored.Unpacked}
	return item, c.restoreID(ctx, stored, msg)
}

// deliver adds item to the window. Until it is acked, or the broker has a copy to
// retry, it holds back the queue's offset.
func (c *claim) deliver(ctx context.Context, src *window.Source, p *progress, stored remoting.Message, item window.Item) error {
	item.Done = func(outcome window.Outcome) {
		switch {
		case outcome == window.Released:
		case outcome == window.Acked || c.sendBack(ctx, stored):
			p.ack(stored.QueueOffset)
		default:
			// The broker will not retry it, so we do. It needs the place in the window that
			// it gives up when Done returns. If the source ends first, its next reader has it.
			again := item
			again.Delivery.Count++
			c.sub.tasks.Go(func() { _ = c.deliver(ctx, src, p, stored, again) })
		}
	}
	return src.Add(item)
}

func (c *claim) commitAsAcked(ctx context.Context, p *progress) {
	for {
		select {
		case <-p.changed:
		case <-ctx.Done():
			return
		}
		// The broker may run two commits in either order, so the last one is sent
		// only after this one is answered, even though ctx has ended.
		c.persist(ctx, "commit", func(addr string) error {
			ctx, cancel := backoff.Outlast(ctx, c.sub.conn.cfg.CloseTimeout)
			defer cancel()
			return c.commit(ctx, addr, p)
		})
		backoff.Sleep(ctx, commitInterval)
	}
}

func (c *claim) commit(ctx context.Context, addr string, p *progress) error {
	next, ok := p.offsets.Next()
	if !ok || p.committed.Swap(next) == next {
		return nil
	}
	err := c.sub.client.Commit(ctx, addr, c.sub.member.Group, c.queue, next)
	if err != nil {
		p.committed.Store(-1)
	}
	return err
}

func (c *claim) onMaster(request func(addr string) error) error {
	addr, err := c.sub.view.Load().addr(c.queue)
	if err != nil {
		return err
	}
	return request(addr)
}

// persist repeats a request until it succeeds, and reports false if ctx ended first.
func (c *claim) persist(ctx context.Context, what string, request func(addr string) error) bool {
	var retry retrier
	for ctx.Err() == nil {
		err := c.onMaster(request)
		if err == nil {
			return true
		}
		backoff.Sleep(ctx, retry.failed(ctx, c.log, what, err))
	}
	return false
}
