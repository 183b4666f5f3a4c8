package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/driver"
	"github.com/oncemill/oncemill/internal/window"
)

// subscription feeds one window from one queue, over one channel after another.
type subscription struct {
	conn  *conn
	route route
	win   *window.Window
	log   *slog.Logger
}

// consumer is one channel's share of a subscription.
type consumer struct {
	ch         *amqp091.Channel
	deliveries <-chan amqp091.Delivery
	closes     chan *amqp091.Error
}

func (c *conn) Subscribe(ctx context.Context, topic, group string, win *window.Window) (func() error, error) {
	r, err := c.groupRoute(topic, group)
	if err != nil {
		return nil, err
	}
	sub := &subscription{conn: c, route: r, win: win, log: c.settings.Logger.With("queue", r.queue)}
	first, err := sub.attach(ctx)
	if err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() { ended <- sub.run(ctx, first) }()
	return func() error { return <-ended }, nil
}

func (sub *subscription) run(ctx context.Context, current *consumer) error {
	for {
		err := sub.consume(ctx, current)
		if ctx.Err() != nil {
			return err
		}
		reason := errors.New("the broker cancelled the consumer, as it does when a queue is deleted")
		select {
		case e := <-current.closes:
			if e != nil {
				reason = e
			}
		default:
		}
		sub.log.Warn("lost the RabbitMQ subscription", "error", reason)
		if current = sub.reattach(ctx); current == nil {
			return nil
		}
		sub.log.Info("resumed the RabbitMQ subscription")
	}
}

// reattach returns nil only when ctx has ended. It waits before the first try
// too, which lets the broker requeue what the old channel held.
func (sub *subscription) reattach(ctx context.Context) *consumer {
	for try := 1; backoff.Sleep(ctx, backoff.Delay(try, 500*time.Millisecond, 5*time.Second)); try++ {
		next, err := sub.attach(ctx)
		if err == nil {
			return next
		}
		if ctx.Err() == nil {
			sub.log.Warn("cannot resume the RabbitMQ subscription yet", "error", err)
		}
	}
	return nil
}

func (sub *subscription) attach(ctx context.Context) (*consumer, error) {
	c, r := sub.conn, sub.route
	ctx, cancel := context.WithTimeout(ctx, c.settings.ConnectTimeout)
	defer cancel()
	s, err := c.consuming.get(ctx)
	if err != nil {
		return nil, driver.Unavailable(err)
	}

	var cons *consumer
	err = c.await(ctx, func() (err error) {
		if c.settings.AutoCreate {
			if err := c.declareQueue(s, r); err != nil {
				return err
			}
		}
		cons, err = startConsumer(s, r, sub.win.Size())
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

func startConsumer(s *session, r route, prefetch int) (*consumer, error) {
	ch, err := s.Channel()
	if err != nil {
		return nil, err
	}
	cons := &consumer{ch: ch, closes: ch.NotifyClose(make(chan *amqp091.Error, 1))}
	if err = ch.Qos(prefetch, 0, false); err == nil {
		cfg := r.cfg.Consume
		cons.deliveries, err = ch.Consume(r.queue, cfg.Consumer, false, cfg.Exclusive, false, false, cfg.Arguments)
	}
	if err != nil {
		_ = ch.Close()
		return nil, err
	}
	return cons, nil
}

// consume runs until the channel or ctx ends. A nack never reaches the broker:
// the window redelivers, so no delivery limit is spent and no key is reordered.
// Closing the channel requeues whatever is left.
func (sub *subscription) consume(ctx context.Context, cons *consumer) error {
	acks := newAcker(cons.ch, sub.win.Size())
	sub.conn.background.Go(acks.run)

	src := sub.win.Source(ctx)
	for {
		var d amqp091.Delivery
		var open bool
		select {
		case d, open = <-cons.deliveries:
		case <-src.Done():
		}
		if !open || src.Add(sub.item(d, acks)) != nil {
			break
		}
	}
	src.Close()

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), sub.conn.settings.CloseTimeout)
	defer cancel()
	err := sub.conn.await(closing, func() error {
		acks.flush()
		return cons.ch.Close()
	}, nil)
	if err != nil {
		return fmt.Errorf("close the channel: %w", err)
	}
	return nil
}

func (sub *subscription) item(d amqp091.Delivery, acks *acker) window.Item {
	return window.Item{
		Message:  sub.unmarshal(d),
		Delivery: oncemill.Delivery{Topic: sub.route.topic, Partition: sub.route.queue, Offset: -1, Count: deliveryCount(d)},
		Done:     acks.track(d.DeliveryTag),
	}
}

// unmarshal never fails: a message that cannot be read would block the queue or
// be lost, whereas a handler can park it.
func (sub *subscription) unmarshal(d amqp091.Delivery) *message.Message {
	msg, err := sub.route.cfg.Marshaler.Unmarshal(d)
	if err != nil || msg == nil {
		sub.log.Warn("the marshaler refused a message, which is delivered as it came", "error", err)
		return decode(d)
	}
	return msg
}
