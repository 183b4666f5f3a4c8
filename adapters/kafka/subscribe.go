package kafka

import (
	"context"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/broker/window"
)

func (c *conn) Subscribe(ctx context.Context, topic, group string, win *window.Window) (func() error, error) {
	m, err := c.newMember(ctx, topic, c.cfg.groupID(group, topic), func(*sarama.Config) {})
	if err != nil {
		return nil, err
	}
	readPartition := func(session sarama.ConsumerGroupSession, p *partition) error {
		feed(win, session, topic, p)
		return nil
	}
	done := make(chan error, 1)
	go func() { done <- m.run(ctx, func() error { return m.consume(ctx, readPartition) }, func(error) {}) }()
	return func() error {
		defer time.AfterFunc(c.cfg.CloseTimeout, m.client.cut).Stop()
		return <-done
	}, nil
}

// feed moves one partition's records into the window until the partition is
// taken away. It returns when every one is settled, and only then does sarama
// make its last commit and let the next owner start.
func feed(win *window.Window, session sarama.ConsumerGroupSession, topic string, p *partition) {
	src := win.Source(session.Context())
	defer src.Close()
	var offsets window.Offsets
	mark := func(next int64) { session.MarkOffset(topic, p.id, next, p.stamp(next)) }
	for {
		rec, ok := p.next(src.Done())
		if !ok {
			return
		}
		if rec.ConsumerMessage == nil {
			if _, begun := offsets.Next(); !begun {
				// The reader may have gone back from the group's offset, and marks never lower it.
				session.ResetOffset(topic, p.id, rec.next, p.stamp(rec.next))
			}
			mark(offsets.Skip(rec.next))
			continue
		}
		offset := rec.Offset
		offsets.Track(offset)
		offsets.Skip(rec.next)
		msg, delivery := decode(rec.ConsumerMessage)
		err := src.Add(window.Item{Message: msg, Delivery: delivery, Done: func(outcome window.Outcome) {
			if outcome == window.Acked {
				mark(offsets.Ack(offset))
			}
		}})
		if err != nil {
			return
		}
	}
}
