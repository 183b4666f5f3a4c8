package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill/internal/backoff"
)

// A group's queue is bound to its topic twice, and gets each message once:
//
//	orders ----------------------> orders:stock
//	   \---> orders:%groups -------^
//
// Deleting an exchange deletes its bindings, and tells no consumer. If each group
// bound itself again, the first would make publishing succeed while the others got
// nothing. The groups exchange remembers them all, running or not, so one binding
// brings them back together.

func (c *conn) Declare(ctx context.Context, topic string, groups []string) error {
	own, err := newRoute(c.publishConfig, topic)
	if err != nil {
		return err
	}
	routes := make([]route, len(groups))
	for i, group := range groups {
		if routes[i], err = c.groupRoute(topic, group); err != nil {
			return err
		}
	}
	return c.pastCutOffNodes(func() error { return c.declare(ctx, own, slices.Clone(routes)) })
}

func (c *conn) declare(ctx context.Context, own route, routes []route) error {
	s, err := c.consuming.get(ctx)
	if err != nil {
		return backoff.Unavailable(err)
	}
	return topologyError(c.await(ctx, func() error {
		if len(routes) == 0 {
			_, err := c.declareTopic(s, own)
			return err
		}
		for i, r := range routes {
			declared, err := c.declareGroup(s, r)
			if err != nil {
				c.declareClassic(ctx, s, routes[:i]...)
				return err
			}
			routes[i] = declared
		}
		c.declareClassic(ctx, s, routes...)
		return nil
	}, nil))
}

// declareTopic is [route.declareExchange] as the first request of a declaration, which finds a node that is cut off.
func (c *conn) declareTopic(s *session, r route) (bound bool, err error) {
	err = c.askMajority(s, func() (err error) {
		bound, err = r.declareExchange(s)
		return err
	})
	return bound, err
}

// declareGroup creates a group's queue and bindings, and returns r with the settings that its queue has.
func (c *conn) declareGroup(s *session, r route) (route, error) {
	bound, err := c.declareTopic(s, r)
	if err != nil {
		return r, err
	}
	if r, err = c.declareQueue(s, r); err != nil {
		return r, err
	}
	err = r.joinGroups(s, bound)
	if hasCode(err, amqp091.AccessRefused) || hasCode(err, amqp091.PreconditionFailed) {
		c.settings.Logger.Warn("cannot bind a RabbitMQ queue to its topic's groups exchange, so it would miss messages if the topic's exchange were deleted",
			"queue", r.queue, "exchange", r.groupsExchange(), "error", err)
		err = nil
	}
	return r, err
}

// rebind restores the exchanges and bindings of a group that was declared.
func (r route) rebind(s *session) error {
	bound, err := r.declareExchange(s)
	if err == nil {
		err = r.build(s)
	}
	if err != nil {
		return err
	}
	if err := r.joinGroups(s, bound); !hasCode(err, amqp091.AccessRefused) { // declareGroup has said so
		return err
	}
	return nil
}

// build declares the queue and the exchange, and binds them.
func (r route) build(s *session) error {
	return s.withChannel(func(ch *amqp091.Channel) error {
		return r.cfg.TopologyBuilder.BuildTopology(ch, r.queue, r.exchange, r.cfg, watermill.NopLogger{})
	})
}

// groupsExchange is "" unless the topic's exchange is a fanout: only then does one binding pass on everything.
func (r route) groupsExchange() string {
	if r.exchange == "" || r.cfg.Exchange.Type != amqp091.ExchangeFanout {
		return ""
	}
	return withSuffix(r.exchange, groupsSuffix)
}

// declareExchange declares the topic's exchange, and reports whether it found a
// groups exchange and bound it. That must come before any single queue is bound.
func (r route) declareExchange(s *session) (bound bool, err error) {
	if r.exchange == "" {
		return false, nil
	}
	err = s.withChannel(func(ch *amqp091.Channel) error { return r.cfg.TopologyBuilder.ExchangeDeclare(ch, r.exchange, r.cfg) })
	switch {
	case hasCode(err, amqp091.PreconditionFailed):
		// The groups that exist should get all that they can from it meanwhile.
		_ = r.bindGroupsExchange(s, r.routingKey, "#")
		return false, fmt.Errorf("the exchange %q exists with other settings: delete it, or give the same ones in rabbitmq.WithConfig: %w", r.exchange, err)
	case err != nil:
		return false, err
	}
	err = r.bindGroupsExchange(s, r.routingKey)
	if hasCode(err, amqp091.NotFound) || hasCode(err, amqp091.AccessRefused) {
		return false, nil
	}
	return err == nil, err
}

// bindGroupsExchange binds the groups exchange to the topic's exchange.
func (r route) bindGroupsExchange(s *session, keys ...string) error {
	if r.groupsExchange() == "" {
		return nil
	}
	return s.withChannel(func(ch *amqp091.Channel) (err error) {
		for _, key := range keys {
			err = errors.Join(err, ch.ExchangeBind(r.groupsExchange(), key, r.exchange, false, nil))
		}
		return err
	})
}

// joinGroups binds the queue to the groups exchange, which the broker deletes with its last queue.
func (r route) joinGroups(s *session, bound bool) error {
	second := r
	if second.exchange = r.groupsExchange(); second.exchange == "" {
		return nil
	}
	second.cfg.Exchange = innerExchange(r.cfg.Exchange)
	if err := second.build(s); err != nil || bound {
		return err
	}
	return r.bindGroupsExchange(s, r.routingKey)
}

// innerExchange is the settings of an exchange that only the broker publishes to.
func innerExchange(topic amqp.ExchangeConfig) amqp.ExchangeConfig {
	return amqp.ExchangeConfig{GenerateName: topic.GenerateName, Type: amqp091.ExchangeFanout, Durable: true, AutoDeleted: true, Internal: true}
}

// restoreGroups is for a publisher that finds no group. It reports whether the
// topic has groups after all, which are then bound again.
func (r route) restoreGroups(s *session) bool {
	if r.groupsExchange() == "" || s.findExchange(r.groupsExchange()) != nil {
		return false
	}
	_, err := r.declareExchange(s)
	return err == nil || hasCode(err, amqp091.PreconditionFailed)
}

func (s *session) findExchange(name string) error {
	return s.withChannel(func(ch *amqp091.Channel) error {
		return ch.ExchangeDeclarePassive(name, "", false, false, false, false, nil)
	})
}

// withChannel gives fn a channel of its own, since any refusal closes it.
func (s *session) withChannel(fn func(*amqp091.Channel) error) error {
	ch, err := s.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return fn(ch)
}

// isRefusal tells what a person must look at from an outage.
func isRefusal(err error) bool {
	return errors.Is(err, errUnfitQueue) || hasCode(err, amqp091.PreconditionFailed) || hasCode(err, amqp091.AccessRefused)
}

func topologyError(err error) error {
	if isRefusal(err) {
		return err
	}
	return backoff.Unavailable(err)
}
