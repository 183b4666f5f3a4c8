package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
)

const (
	// By default RabbitMQ 4 drops a message that was delivered 20 times, which
	// restarts during a long outage of the database would reach.
	deliveryLimitArg = "x-delivery-limit"
	noDeliveryLimit  = -1

	deadLetterArg = "x-dead-letter-exchange"
)

// errUnfitQueue is in the error for a queue that would lose or reorder messages.
var errUnfitQueue = errors.New("cannot use the queue")

// declareQueue declares and binds a group's queue, and returns r with the settings that it has.
func (c *conn) declareQueue(s *session, r route) (route, error) {
	if r = r.forServer(s); r.cfg.Queue.Arguments[amqp091.QueueTypeArg] == amqp091.QueueTypeStream {
		return r, r.streamError()
	}
	created := r.withRescue()
	err := created.build(s)
	if hasCode(err, amqp091.AccessRefused) && created.hasRescue() {
		refusal := err
		if created, err = r, r.build(s); err == nil {
			c.settings.Logger.Warn("a RabbitMQ queue has no rescue queue, so a policy could make it drop messages", "queue", r.queue, "error", refusal)
		}
	}
	if !hasCode(err, amqp091.PreconditionFailed) {
		return created, err
	}
	// A queue's arguments cannot change, and one that exists may hold messages.
	if s.findQueue(r.queue) != nil {
		return r, err
	}
	if r, err = r.inspectQueue(s); err != nil {
		return r, err
	}
	return r, r.build(s)
}

// checkQueue is declareQueue for a subscriber that may create nothing.
func (c *conn) checkQueue(ctx context.Context, s *session, r route) (route, error) {
	r = r.forServer(s)
	err := s.findQueue(r.queue)
	if err == nil {
		if own := r.withRescue(); own.hasRescue() && s.declareOnly(r.queue, own.cfg.Queue) == nil {
			return own, nil
		}
		r, err = r.inspectQueue(s)
	}
	if !hasCode(err, amqp091.AccessRefused) {
		return r, err
	}
	// A user without the configure right can learn only what a consumer can.
	if stream, _ := s.isStream(r.queue); stream {
		return r, r.streamError()
	}
	if c.findRescue(ctx, s, r) {
		r = r.withRescue()
	}
	return r, nil
}

// inspectQueue returns r with the settings of the queue that exists, if it is fit for use.
func (r route) inspectQueue(s *session) (route, error) {
	wanted := r.cfg.Queue
	found, err := s.queueSettings(r.queue, wanted, r.withRescue().cfg.Queue.Arguments)
	if found.Arguments[amqp091.QueueTypeArg] == amqp091.QueueTypeStream {
		return r, r.streamError()
	}
	if hasCode(err, amqp091.PreconditionFailed) {
		return r, fmt.Errorf("%w %q, which exists with other settings: give the same ones in rabbitmq.WithConfig: %w", errUnfitQueue, r.queue, err)
	}
	if err != nil {
		return r, err
	}
	r.cfg.Queue = found
	if fault := r.unwantedLoss(wanted, s.isVersion3()); fault != "" {
		return r, fmt.Errorf("%w %q: %s. Delete it once it is empty and have it declared again, "+
			"or accept that by giving its settings in rabbitmq.WithConfig", errUnfitQueue, r.queue, fault)
	}
	if isSingleActive(wanted.Arguments) && !isSingleActive(found.Arguments) {
		return r, fmt.Errorf("%w %q: it was created without single_active_consumer, so it would not keep a key in order. "+
			"Delete it once it is empty and have it declared again, or turn the option off", errUnfitQueue, r.queue)
	}
	return r, nil
}

// unwantedLoss names a way in which r's queue loses messages that the user did not ask for, or returns "".
func (r route) unwantedLoss(wanted amqp.QueueConfig, version3 bool) string {
	found := r.cfg.Queue
	differs := func(name string) bool { return headerText(found.Arguments[name]) != headerText(wanted.Arguments[name]) }
	switch {
	case wanted.Durable && !found.Durable:
		return "it is not durable, so a restart of the broker empties it"
	case found.AutoDelete && !wanted.AutoDelete:
		return "it is auto-delete, so its messages go with its last consumer"
	}
	if found.Arguments[amqp091.QueueTypeArg] == amqp091.QueueTypeQuorum && !r.hasRescue() && (differs(deliveryLimitArg) || differs(amqp091.QueueTypeArg)) {
		switch limit := headerText(found.Arguments[deliveryLimitArg]); {
		case limit == "" && !version3:
			return "it has no x-delivery-limit of -1, so it drops a message after the default delivery limit of 20, and each restart of a consumer counts"
		case limit != "" && !strings.HasPrefix(limit, "-"):
			return "its x-delivery-limit drops a message after " + limit + " redeliveries, and each restart of a consumer counts"
		}
	}
	for _, name := range droppingArguments(found.Arguments) {
		if differs(name) {
			return "its argument " + name + " drops messages that nobody has read"
		}
	}
	return ""
}

// droppingArguments returns those of a queue's arguments that discard unread messages.
func droppingArguments(args amqp091.Table) (names []string) {
	add := func(name string, drops bool) {
		if drops && args[name] != nil {
			names = append(names, name)
		}
	}
	discards := args[deadLetterArg] == nil
	dropsHead := !strings.HasPrefix(headerText(args[amqp091.QueueOverflowArg]), amqp091.QueueOverflowRejectPublish)
	add(amqp091.QueueTTLArg, true)
	add(amqp091.QueueMessageTTLArg, discards)
	add(amqp091.QueueMaxLenArg, discards && dropsHead)
	add(amqp091.QueueMaxLenBytesArg, discards && dropsHead)
	return names
}

func isSingleActive(args amqp091.Table) bool {
	on, _ := args[amqp091.SingleActiveConsumerArg].(bool)
	return on
}

func (r route) streamError() error {
	return fmt.Errorf("%w %q: it is a stream, which does not remember what a group has acked. "+
		"Delete it and have it declared again as a quorum queue, or give the group another name", errUnfitQueue, r.queue)
}

// forServer drops the delivery limit for RabbitMQ 3, which has none by default, and no value that means none.
func (r route) forServer(s *session) route {
	if s.isVersion3() && r.cfg.Queue.Arguments[deliveryLimitArg] == noDeliveryLimit {
		r.cfg.Queue.Arguments = maps.Clone(r.cfg.Queue.Arguments)
		delete(r.cfg.Queue.Arguments, deliveryLimitArg)
	}
	return r
}

func (s *session) isVersion3() bool {
	version, _ := s.Properties["version"].(string)
	return strings.HasPrefix(version, "3.")
}
