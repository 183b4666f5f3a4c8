package kafka

import (
	"context"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/window"
)

func (c *conn) Subscribe(ctx context.Context, topic, group string, win *window.Window) (func() error, error) {
	m, err := c.newMember(ctx, topic, c.cfg.groupID(group, topic), func(*sarama.Config) {})
	if err != nil {
		return nil, err
	}
	claim := func(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
		feed(win, session, claim)
		return nil
	}
	done := make(chan error, 1)
	go func() { done <- m.run(ctx, func() error { return m.consume(ctx, claim) }, func(error) {}) }()
	return func() error {
		defer time.AfterFunc(c.cfg.CloseTimeout, m.link.cut).Stop()
		return <-done
	}, nil
}

// feed moves one partition's records into the window until the partition is
// taken away. It returns when every one is settled, and only then does sarama
// make its last commit and let the next owner start.
func feed(win *window.Window, session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) {
	src := win.Source(session.Context())
	defer src.Close()
	var offsets window.Offsets
	for {
		var rec *sarama.ConsumerMessage
		select {
		case rec = <-claim.Messages():
		case <-src.Done():
		}
		if rec == nil {
			return
		}
		offset := rec.Offset
		if _, begun := offsets.Next(); !begun {
			// If the log has shrunk, the group's offset is past its end. Marks never
			// lower it, and it would pass over the records that grow up to it.
			session.ResetOffset(claim.Topic(), claim.Partition(), offset, "")
		}
		offsets.Track(offset)
		msg, delivery := decode(rec)
		err := src.Add(window.Item{Message: msg, Delivery: delivery, Done: func(outcome window.Outcome) {
			if outcome == window.Acked {
				session.MarkOffset(claim.Topic(), claim.Partition(), offsets.Ack(offset), "")
			}
		}})
		if err != nil {
			return
		}
	}
}
