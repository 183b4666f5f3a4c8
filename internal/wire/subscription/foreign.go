package subscription

import (
	"bytes"
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// ForeignGrace is how long a handler behind a foreign subscriber may take to finish at a shutdown.
const ForeignGrace = 10 * time.Second

// Adopt gives a foreign subscriber's message what our adapters give theirs: a way back in,
// which is s, and a context that lets its handler finish after a shutdown has begun. The
// caller may change the arrival until it passes the message on.
func (s *Subscription) Adopt(msg *message.Message, ownedSince time.Time) *Arrival {
	theirs := msg.Context()
	a := &Arrival{Subscription: s, Original: deepCopy(msg), OwnedSince: ownedSince, Closing: s.ctx}
	if earlier := ArrivalFrom(theirs); earlier != nil {
		a.SharedKeys = earlier.SharedKeys
	}
	ctx, cancel := context.WithCancel(WithArrival(context.WithoutCancel(theirs), a))
	msg.SetContext(ctx)
	acked, nacked := msg.Acked(), msg.Nacked()
	go func() {
		defer cancel()
		select {
		case <-acked:
		case <-nacked:
		case <-theirs.Done():
		case <-s.ctx.Done():
		}
		select {
		case <-acked:
		case <-nacked:
		case <-time.After(s.grace):
		}
	}()
	return a
}

// deepCopy returns a message with no context that shares nothing with msg.
func deepCopy(msg *message.Message) *message.Message {
	own := msg.Copy()
	own.Payload = bytes.Clone(msg.Payload)
	return own
}
