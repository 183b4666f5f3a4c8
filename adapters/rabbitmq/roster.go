package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill/internal/backoff"
)

// AMQP cannot list the queues that are bound to an exchange. So each topic has a roster:
// a classic queue with a message for each group, whose body is the group's name. Nobody acks
// those messages. A reader takes them all, and closes its channel, which puts them back.
//
// Two readers at once would each see a part, so a reader first becomes the queue's exclusive
// consumer. It fetches the names with basic.get, which unlike a consumer tells when there are
// no more. The consumer is given the first message, and only a second one shows that it has one
// to wait for. So a roster begins with an empty message.

const rosterPoll = 10 * time.Millisecond

// roster is the name of the queue, and of the exchange that leads to it.
func (r route) roster() string { return withSuffix(cmp.Or(r.exchange, r.topic), rosterSuffix) }

// readRoster returns no names if there is no roster. A name may be repeated.
func (c *conn) readRoster(ctx context.Context, s *session, r route) ([]string, error) {
	var groups []string
	err := c.askClassic(ctx, s, r.roster(), func() (err error) {
		groups, err = r.takeRoster(ctx, s)
		return err
	})
	if err != nil {
		return nil, err
	}
	return groups, nil
}

func (r route) takeRoster(ctx context.Context, s *session) (groups []string, err error) {
	for {
		err = s.withChannel(func(ch *amqp091.Channel) error {
			if err := ch.Qos(1, 0, false); err != nil {
				return err
			}
			const autoAck, exclusive = false, true
			first, err := ch.Consume(r.roster(), "", autoAck, exclusive, false, false, nil)
			if err != nil {
				return err
			}
			entry, found, err := ch.Get(r.roster(), autoAck)
			for ; found; entry, found, err = ch.Get(r.roster(), autoAck) {
				groups = append(groups, string(entry.Body))
			}
			if err != nil || len(groups) == 0 {
				return err
			}
			select {
			case entry := <-first:
				groups = slices.DeleteFunc(append(groups, string(entry.Body)), func(name string) bool { return name == "" })
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
		if isMissingQueue(err) {
			return nil, nil
		}
		busy := hasCode(err, amqp091.AccessRefused) && strings.Contains(err.Error(), "in exclusive use")
		if !busy || !backoff.Sleep(ctx, backoff.Delay(1, rosterPoll, rosterPoll)) {
			return groups, err
		}
	}
}

// isMissingQueue is false for a queue whose node is down, which has the same code.
func isMissingQueue(err error) bool {
	refusal, ok := errors.AsType[*amqp091.Error](err)
	return ok && refusal.Code == amqp091.NotFound && strings.HasPrefix(refusal.Reason, "NOT_FOUND - no queue")
}

// enrol adds a group to its topic's roster, unless it is there.
func (c *conn) enrol(ctx context.Context, s *session, r route) error {
	ctx, cancel := briefly(ctx)
	defer cancel()
	return c.await(ctx, func() error {
		groups, err := c.readRoster(ctx, s, r)
		if err != nil || slices.Contains(groups, r.group) {
			return err
		}
		if err := r.declareRoster(s); err != nil {
			return err
		}
		// Not on the consumers' connection, which an alarm would then block.
		publishing, err := c.publishing.get(ctx)
		if err == nil {
			err = publishing.blocked()
		}
		if err != nil {
			return err
		}
		ch, err := openConfirmChannel(publishing)
		if err != nil {
			return err
		}
		defer ch.Close()
		entries := wave{{DeliveryMode: amqp091.Persistent}, {DeliveryMode: amqp091.Persistent, Body: []byte(r.group)}}
		if len(groups) > 0 {
			entries = entries[1:]
		}
		return ch.send(ctx, r.roster(), "", entries)
	}, nil)
}

func (r route) declareRoster(s *session) error {
	name := r.roster()
	err := s.declareOnly(name, amqp.QueueConfig{Durable: true, Arguments: amqp091.Table{amqp091.QueueTypeArg: amqp091.QueueTypeClassic}})
	if err != nil {
		return err
	}
	return s.withChannel(func(ch *amqp091.Channel) error {
		const durable, autoDelete = true, true
		if err := ch.ExchangeDeclare(name, amqp091.ExchangeFanout, durable, autoDelete, false, false, nil); err != nil {
			return err
		}
		return ch.QueueBind(name, "", name, false, nil)
	})
}
