package rabbitmq

import (
	"context"
	"errors"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill/internal/backoff"
)

// How long a node may take over a request that needs its cluster's majority. With no other
// host to go to, a node that is only slow gets as long as RabbitMQ itself would give it.
const majorityTimeout, onlyHostMajorityTimeout = 10 * time.Second, 30 * time.Second

var errCutOff = errors.New("the RabbitMQ node does not answer, as when it is cut off from its cluster; connecting again")

// keepBound restores a group's exchanges, bindings and place in the roster at every heartbeat,
// until ctx ends. The broker tells a consumer nothing when they are deleted.
//
// Nor does a node say that it is cut off from its cluster: it keeps its connections, and delivers
// nothing. So a request that goes unanswered here ends the connection.
func (sub *subscription) keepBound(ctx context.Context, cons *consumer) {
	c, r, s := sub.conn, cons.route, cons.session
	timeout := onlyHostMajorityTimeout
	if len(c.settings.Hosts) > 1 {
		timeout = majorityTimeout
	}
	for failing := false; backoff.Sleep(ctx, c.heartbeat); {
		asking, cancel := context.WithTimeoutCause(ctx, timeout, errCutOff)
		err := c.await(asking, func() error { return sub.checkBindings(s, r) }, nil)
		cancel()
		if errors.Is(err, errCutOff) {
			sub.log.Warn(errCutOff.Error(), "waited", timeout)
			s.abort()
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
