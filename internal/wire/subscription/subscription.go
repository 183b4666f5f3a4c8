// Package subscription is what a subscriber tells the guard beyond the message
// itself, and the guard's way back into the subscriber's channel.
//
// Adapters and middleware do not import each other, so all of it travels in contexts:
// an [Arrival] in each message's, and a [Greeting] in the one passed to Subscribe.
package subscription

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/backoff"
)

// Names says what a subscription reads.
type Names struct {
	Topic string
	// Group is empty where it is not known, as behind a foreign subscriber.
	Group string
	// Groups lists the groups with which this process reads Topic now. It is nil
	// where Group is empty.
	Groups func() []string
}

// Subscription is one channel of messages that a handler reads.
type Subscription struct {
	Names

	ctx   context.Context
	out   chan<- *message.Message
	grace time.Duration

	mu      sync.Mutex
	holders sync.WaitGroup
}

// New returns a subscription that is closing once ctx ends. A handler may then take
// grace to finish. The owner of out must call [Subscription.Wait] before closing it.
func New(ctx context.Context, names Names, out chan<- *message.Message, grace time.Duration) *Subscription {
	return &Subscription{Names: names, ctx: ctx, out: out, grace: grace}
}

// Context ends when the subscription begins to close.
func (s *Subscription) Context() context.Context { return s.ctx }

// Hold keeps the channel open until release is called. It reports false if the
// subscription is already closing.
func (s *Subscription) Hold() (release func(), ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, false
	}
	s.holders.Add(1)
	return s.holders.Done, true
}

// Wait returns once the subscription is closing and nobody holds it.
func (s *Subscription) Wait() {
	<-s.ctx.Done()
	s.mu.Lock() // so that no Hold is between its check and its count
	defer s.mu.Unlock()
	s.holders.Wait()
}

// Deliver sends a message that the broker does not know of through the channel, and
// reports whether it was acked. The caller must hold the subscription. prepare adds
// its own values to the message's context.
func (s *Subscription) Deliver(msg *message.Message, prepare func(context.Context) context.Context) (acked bool) {
	ctx, cancel := backoff.Outlast(s.ctx, s.grace)
	defer cancel()
	own := msg.Copy()
	own.Payload = bytes.Clone(msg.Payload)
	own.SetContext(prepare(WithArrival(ctx, &Arrival{Subscription: s, Original: msg, Closing: s.ctx})))
	ack, nack := own.Acked(), own.Nacked()
	if s.ctx.Err() != nil {
		return false
	}
	select {
	case s.out <- own:
	case <-s.ctx.Done():
		return false
	}
	select {
	case <-ack:
		return true
	case <-nack:
	case <-ctx.Done():
	}
	return false
}
