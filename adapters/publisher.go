package adapters

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
)

type publisher struct{ broker *Broker }

func (p publisher) Publish(topic string, msgs ...*message.Message) error {
	if err := p.publish(topic, msgs); err != nil {
		return fmt.Errorf("adapters: publish to %.255q: %w", topic, err)
	}
	return nil
}

func (p publisher) publish(topic string, msgs []*message.Message) error {
	if err := checkNames(topic); err != nil || len(msgs) == 0 {
		return err
	}
	if slices.Contains(msgs, nil) {
		return oncemill.Permanent(errors.New("a message is nil"))
	}

	ctx, cancel := context.WithCancelCause(msgs[0].Context())
	defer cancel(nil)
	// A batch mostly shares one context, which is then watched once.
	watched := msgs[0].Context().Done()
	for _, msg := range msgs[1:] {
		other := msg.Context()
		if other.Done() == nil || other.Done() == watched {
			continue
		}
		watched = other.Done()
		end := func() { cancel(context.Cause(other)) }
		if other.Err() != nil {
			end()
		}
		defer context.AfterFunc(other, end)()
	}
	return p.broker.call(ctx, func(ctx context.Context) error { return p.broker.conn.Publish(ctx, topic, msgs) })
}

func (publisher) Close() error { return nil }
