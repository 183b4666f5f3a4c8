package rabbitmq

import (
	"context"
	"errors"

	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill/internal/backoff"
)

// keepBound restores a group's exchanges, bindings and place in the roster at every heartbeat,
// until ctx ends. The broker tells a consumer nothing when they are deleted, nor when its node is cut off.
func (sub *subscription) keepBound(ctx context.Context, cons *consumer) {
	c, r, s := sub.conn, cons.route, cons.session
	check := func() error { return sub.checkBindings(s, r) }
	for failing := false; backoff.Sleep(ctx, c.heartbeat); {
		err := c.await(ctx, func() error { return c.askMajority(s, check) }, nil)
		if errors.Is(err, errCutOff) {
			return
		}
		if isRefusal(err) && !failing && c.settings.AutoCreate {
			sub.log.Error("cannot declare the RabbitMQ topology", "error", err)
		}
		failing = isRefusal(err)
		if c.settings.AutoCreate {
			_ = c.enrol(ctx, s, r) // attach has warned, if it could not either
		}
	}
}

// checkBindings makes a request that only a majority can answer, if it can: a binding, or a new consumer.
func (sub *subscription) checkBindings(s *session, r route) error {
	if r.exchange != "" && hasCode(s.findExchange(r.exchange), amqp091.NotFound) {
		sub.log.Warn("the topic's RabbitMQ exchange was deleted", "exchange", r.exchange)
	}
	switch {
	case sub.conn.settings.AutoCreate:
		return r.rebind(s)
	case isSingleActive(r.cfg.Queue.Arguments):
		// It only stands by. On any other queue it could take a message, and put that out of order.
		return s.withChannel(func(ch *amqp091.Channel) error {
			if err := ch.Qos(1, 0, false); err != nil {
				return err
			}
			_, err := ch.Consume(r.queue, "", false, false, false, false, r.cfg.Consume.Arguments)
			return err
		})
	}
	return nil
}
