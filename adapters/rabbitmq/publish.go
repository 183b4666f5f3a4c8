package rabbitmq

import (
	"bytes"
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/driver"
)

// maxWave is the most messages that wait for their confirms on one channel.
const maxWave = 512

// wave is a run of messages that are sent together and confirmed together.
type wave []amqp091.Publishing

func (c *conn) Publish(ctx context.Context, topic string, msgs []*message.Message) error {
	err := c.publish(ctx, topic, msgs)
	if oncemill.IsPermanent(err) {
		return err
	}
	return driver.Unavailable(err)
}

func (c *conn) publish(ctx context.Context, topic string, msgs []*message.Message) error {
	r, err := newRoute(c.publishConfig, topic)
	if err != nil {
		return err
	}
	routingKey := r.cfg.Publish.GenerateRoutingKey(topic)
	if len(routingKey) > maxShortString {
		return driver.TooLarge("the routing key", len(routingKey), maxShortString)
	}
	s, err := c.publishing.get(ctx)
	if err != nil {
		return err
	}
	if err := s.blocked(); err != nil {
		return err
	}
	waves, err := c.marshal(msgs, s.Config.FrameSize)
	if err != nil {
		return err
	}

	err = c.await(ctx, func() error {
		return c.channels.use(ctx, s, func(ch *confirmChannel) error {
			for _, w := range waves {
				if err := ch.send(ctx, r.exchange, routingKey, w); err != nil {
					return err
				}
			}
			return nil
		})
	}, nil)
	if alarm := s.blocked(); err != nil && alarm != nil {
		return fmt.Errorf("%w: %w", alarm, err)
	}
	return err
}

// marshal cuts msgs into waves in which no key repeats. The broker may refuse
// one message and take the next, so a key's next must wait for the confirm.
func (c *conn) marshal(msgs []*message.Message, frameSize int) ([]wave, error) {
	var waves []wave
	var current wave
	keys := make(map[string]bool, min(len(msgs), maxWave))
	for _, msg := range msgs {
		p, err := c.publishConfig.Marshaler.Marshal(msg)
		if err == nil {
			err = checkHeaders(p, frameSize)
		}
		if err != nil {
			return nil, oncemill.Permanent(fmt.Errorf("message %.255q: %w", msg.UUID, err))
		}
		// An abandoned send may still be reading it after Publish has returned.
		p.Body = bytes.Clone(p.Body)

		key := msg.Metadata.Get(oncemill.MetadataKey)
		if keys[key] || len(current) == maxWave {
			waves, current = append(waves, current), nil
			clear(keys)
		}
		keys[key] = key != ""
		current = append(current, p)
	}
	return append(waves, current), nil
}

// checkHeaders refuses headers that would cost the whole connection: they must
// fit one frame, also on the way out, with what the broker adds.
func checkHeaders(p amqp091.Publishing, frameSize int) error {
	const (
		perHeader = 6 // the type and two lengths
		reserve   = 4096
	)
	size := 0
	for name, value := range p.Headers {
		if len(name) > maxShortString {
			return driver.TooLarge("a metadata name", len(name), maxShortString)
		}
		text, ok := value.(string)
		if !ok {
			text = headerText(value)
		}
		size += perHeader + len(name) + len(text)
	}
	if limit := max(frameSize-reserve, frameSize/2); frameSize > 0 && size > limit {
		return driver.TooLarge("the metadata", size, limit)
	}
	return p.Headers.Validate()
}
