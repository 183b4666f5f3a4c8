package rabbitmq

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/window"
)

// subscription feeds one window from one queue, over one channel after another.
type subscription struct {
	conn  *conn
	route route
	win   *window.Window
	log   *slog.Logger
	// queue is the route's queue, or its rescue queue.
	queue string
	// attaching is taken until the broker has answered, so that tries which time out do not pile up.
	attaching *semaphore.Weighted
	// helpers counts the goroutines that end with the subscription's context.
	helpers sync.WaitGroup
}

func (c *conn) Subscribe(ctx context.Context, topic, group string, win *window.Window) (func() error, error) {
	r, err := c.groupRoute(topic, group)
	if err != nil {
		return nil, err
	}
	sub := c.newSubscription(r, r.queue, win)
	var first *consumer
	err = c.pastCutOffNodes(func() (err error) {
		first, err = sub.attach(ctx, false)
		return err
	})
	if err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() { ended <- sub.run(ctx, first) }()
	return func() error { return <-ended }, nil
}

func (c *conn) newSubscription(r route, queue string, win *window.Window) *subscription {
	return &subscription{
		conn: c, route: r, win: win, log: c.settings.Logger.With("queue", queue),
		queue: queue, attaching: semaphore.NewWeighted(1),
	}
}

func (sub *subscription) isRescue() bool { return sub.queue != sub.route.queue }

func (sub *subscription) run(ctx context.Context, current *consumer) error {
	defer sub.helpers.Wait()
	for rescuing := sub.isRescue(); ; {
		if !rescuing && current.route.hasRescue() {
			rescuing = true
			rescue := sub.conn.newSubscription(current.route, current.route.rescueQueue(), sub.win)
			sub.helpers.Go(func() { rescue.runRescue(ctx) })
		}
		err := sub.consume(ctx, current)
		if ctx.Err() != nil {
			return err
		}
		sub.log.Warn("lost the RabbitMQ subscription", "error", err)
		if current = sub.reattach(ctx); current == nil {
			return nil
		}
		sub.log.Info("resumed the RabbitMQ subscription")
	}
}

// runRescue has a life of its own, because the rescue queue is on one node of a
// cluster, and the group must not wait for that node.
func (sub *subscription) runRescue(ctx context.Context) {
	first, err := sub.attach(ctx, false)
	if err != nil {
		first = sub.reattach(ctx)
	}
	if first != nil {
		_ = sub.run(ctx, first) // an unclean end costs a redelivery at most
	}
}

// reattach returns nil only when ctx has ended. It waits before the first try
// too, which lets the broker requeue what the old channel held.
func (sub *subscription) reattach(ctx context.Context) *consumer {
	for try := 1; backoff.Sleep(ctx, backoff.Delay(try, 500*time.Millisecond, 5*time.Second)); try++ {
		next, err := sub.attach(ctx, true)
		if err == nil {
			return next
		}
		if ctx.Err() == nil {
			sub.log.Warn("cannot resume the RabbitMQ subscription yet", "error", err)
		}
	}
	return nil
}

func (sub *subscription) attach(ctx context.Context, resuming bool) (*consumer, error) {
	c := sub.conn
	ctx, cancel := context.WithTimeout(ctx, c.settings.ConnectTimeout)
	defer cancel()
	s, err := c.consuming.get(ctx)
	if err == nil {
		err = acquire(ctx, sub.attaching)
	}
	if err != nil {
		return nil, backoff.Unavailable(err)
	}

	var cons *consumer
	err = c.await(ctx, func() error {
		defer sub.attaching.Release(1)
		r, err := sub.prepare(ctx, s, resuming)
		// Later, the rescue queue's own subscription and keepBound see to those queues.
		if err == nil && c.settings.AutoCreate && !sub.isRescue() && !resuming {
			c.declareClassic(ctx, s, r)
		}
		if err == nil {
			cons, err = sub.start(s, r)
		}
		return err
	}, func() {
		// Left open, it would hold messages that no one reads.
		if cons != nil {
			_ = cons.ch.Close()
		}
	})
	if err != nil {
		return nil, topologyError(err)
	}
	return cons, nil
}

// start starts a consumer. For a subscriber that declares nothing, that is the first request that needs the majority.
func (sub *subscription) start(s *session, r route) (cons *consumer, err error) {
	request := func() (err error) {
		cons, err = startConsumer(s, r, sub.queue, sub.win.Size())
		return err
	}
	if sub.conn.settings.AutoCreate || sub.isRescue() || r.cfg.Queue.Arguments[amqp091.QueueTypeArg] != amqp091.QueueTypeQuorum {
		err = request()
	} else {
		err = sub.conn.askMajority(s, request)
	}
	return cons, err
}

// prepare declares or checks the queue, and returns the route with the settings that it has.
func (sub *subscription) prepare(ctx context.Context, s *session, resuming bool) (route, error) {
	c, r := sub.conn, sub.route
	switch {
	case sub.isRescue() && resuming && c.settings.AutoCreate:
		if err := c.declareRescue(ctx, s, r); !isRefusal(err) {
			return r, err
		}
		return r, nil
	case sub.isRescue():
		return r, nil
	case !c.settings.AutoCreate:
		return c.checkQueue(ctx, s, r)
	}
	declared, err := c.declareGroup(s, r)
	if !resuming || !isRefusal(err) || errors.Is(err, errUnfitQueue) {
		return declared, err
	}
	// A changed exchange or a revoked right is no reason to leave the queue's messages waiting.
	sub.log.Error("cannot declare the RabbitMQ topology", "error", err)
	return c.checkQueue(ctx, s, r)
}
