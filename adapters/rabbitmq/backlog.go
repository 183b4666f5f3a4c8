package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

// Backlog is never exact: a queue tells how many messages are ready, but not how many its consumers hold.
func (c *conn) Backlog(ctx context.Context, topic string) ([]driver.Backlog, error) {
	r, err := newRoute(c.publishConfig, topic)
	if err != nil {
		return nil, err
	}
	s, err := c.consuming.get(ctx)
	if err != nil {
		return nil, err
	}
	var groups []driver.Backlog
	err = c.await(ctx, func() (err error) {
		groups, err = c.backlog(ctx, s, r)
		return err
	}, nil)
	switch {
	case hasCode(err, amqp091.AccessRefused) && ctx.Err() == nil:
		return nil, fmt.Errorf("%w: this user needs the read right on %q and on the groups' queues: %w", errors.ErrUnsupported, r.roster(), err)
	case err != nil:
		return nil, err
	}
	return groups, nil
}

func (c *conn) backlog(ctx context.Context, s *session, topic route) ([]driver.Backlog, error) {
	names, err := c.readRoster(ctx, s, topic)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	var groups []driver.Backlog
	for _, name := range slices.Compact(names) {
		r, err := c.groupRoute(topic.topic, name)
		if err != nil {
			return nil, fmt.Errorf("the group %.80q in %q: %w", name, topic.roster(), err)
		}
		queue, err := s.describeQueue(r.queue)
		if isMissingQueue(err) {
			continue // The group has been retired.
		} else if err != nil {
			return nil, err
		}
		var rescue amqp091.Queue
		err = c.askClassic(ctx, s, r.rescueQueue(), func() (err error) {
			rescue, err = s.describeQueue(r.rescueQueue())
			return err
		})
		if err != nil && !isMissingQueue(err) {
			return nil, err
		}
		groups = append(groups, driver.Backlog{Group: name, Messages: int64(queue.Messages + rescue.Messages), Running: queue.Consumers > 0})
	}
	// The groups exchange lasts only as long as some group's queue, so an empty list would be wrong.
	if len(groups) == 0 && topic.groupsExchange() != "" && s.findExchange(topic.groupsExchange()) == nil {
		return nil, fmt.Errorf("the topic has groups that the queue %q does not name: declare them again", topic.roster())
	}
	return groups, nil
}

func (s *session) describeQueue(queue string) (found amqp091.Queue, err error) {
	err = s.withChannel(func(ch *amqp091.Channel) (err error) {
		found, err = ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		return err
	})
	return found, err
}
