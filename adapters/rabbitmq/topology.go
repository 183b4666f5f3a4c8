package rabbitmq

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/driver"
)

const (
	// By default RabbitMQ 4 drops a message that was delivered 20 times, which
	// restarts during a long outage of the database would reach.
	deliveryLimitArg = "x-delivery-limit"
	noDeliveryLimit  = -1

	// maxShortString is AMQP's limit on names, header names and routing keys.
	maxShortString = 255
)

var groupEscaper = strings.NewReplacer("%", "%25", ":", "%3A")

// queueName is one to one, because its last colon is always the separator.
func queueName(topic, group string) string { return topic + ":" + groupEscaper.Replace(group) }

// checkName refuses what the broker would refuse, or would change: it strips
// line breaks from names, which would merge two topics.
func checkName(kind, name string) error {
	var problem string
	switch {
	case len(name) > maxShortString:
		problem = fmt.Sprintf("is %d bytes, the limit is %d", len(name), maxShortString)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		problem = "must be UTF-8 with no control characters"
	default:
		return nil
	}
	return oncemill.Permanent(fmt.Errorf("the %s name %q %s", kind, name, problem))
}

// route is where one topic's messages go, and for a group, where they wait.
type route struct {
	cfg             amqp.Config
	topic           string
	exchange, queue string
}

func newRoute(cfg amqp.Config, topic string) (route, error) {
	r := route{cfg: cfg, topic: topic, exchange: cfg.Exchange.GenerateName(topic)}
	if strings.HasPrefix(topic, "amq.") {
		return r, oncemill.Permanent(fmt.Errorf("the topic %q starts with amq., which RabbitMQ reserves", topic))
	}
	return r, checkName("exchange", r.exchange)
}

func (c *conn) groupRoute(topic, group string) (route, error) {
	cfg, err := c.config(group)
	if err != nil {
		return route{}, err
	}
	// watermill-amqp would pass the queue's name.
	bindingKey := cfg.QueueBind.GenerateRoutingKey(topic)
	cfg.QueueBind.GenerateRoutingKey = func(string) string { return bindingKey }
	r, err := newRoute(cfg, topic)
	if err != nil {
		return r, err
	}
	r.queue = cfg.Queue.GenerateName(topic)
	return r, checkName("queue", r.queue)
}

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
	s, err := c.consuming.get(ctx)
	if err != nil {
		return driver.Unavailable(err)
	}
	return topologyError(c.await(ctx, func() error {
		if len(routes) == 0 {
			return s.withChannel(own.declareExchange)
		}
		for _, r := range routes {
			if err := c.declareQueue(s, r); err != nil {
				return err
			}
		}
		return nil
	}, nil))
}

func (r route) declareExchange(ch *amqp091.Channel) error {
	if r.exchange == "" {
		return nil
	}
	return r.cfg.TopologyBuilder.ExchangeDeclare(ch, r.exchange, r.cfg)
}

func (c *conn) declareQueue(s *session, r route) error {
	// RabbitMQ 3 has no default limit, and no value that means none.
	if version, _ := s.Properties["version"].(string); strings.HasPrefix(version, "3.") &&
		r.cfg.Queue.Arguments[deliveryLimitArg] == noDeliveryLimit {
		r.cfg.Queue.Arguments = maps.Clone(r.cfg.Queue.Arguments)
		delete(r.cfg.Queue.Arguments, deliveryLimitArg)
	}
	mismatch := s.withChannel(func(ch *amqp091.Channel) error {
		return r.cfg.TopologyBuilder.BuildTopology(ch, r.queue, r.exchange, r.cfg, watermill.NopLogger{})
	})
	if !hasCode(mismatch, amqp091.PreconditionFailed) {
		return mismatch
	}

	// A queue's arguments cannot change, and one that exists may hold messages.
	err := s.withChannel(func(ch *amqp091.Channel) error {
		if _, err := ch.QueueDeclarePassive(r.queue, false, false, false, false, nil); err != nil {
			return mismatch
		}
		if err := r.declareExchange(ch); err != nil || r.exchange == "" {
			return err
		}
		return ch.QueueBind(r.queue, r.cfg.QueueBind.GenerateRoutingKey(r.topic), r.exchange, false, r.cfg.QueueBind.Arguments)
	})
	if err == nil {
		c.settings.Logger.Warn("using a RabbitMQ queue that exists with other arguments; check that it has no delivery limit",
			"queue", r.queue, "difference", mismatch.Error())
	}
	return err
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

// topologyError tells an outage from a refusal that a person must look at.
func topologyError(err error) error {
	if hasCode(err, amqp091.PreconditionFailed) || hasCode(err, amqp091.AccessRefused) {
		return err
	}
	return driver.Unavailable(err)
}
