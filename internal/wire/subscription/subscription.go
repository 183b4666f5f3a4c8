// Package subscription is what a subscriber tells the guard beyond the message
// itself, and the guard's way back into the subscriber's channel.
//
// Adapters and middleware do not import each other, so all of it travels in contexts:
// an [Arrival] in each message's, and a [Greeting] in the one passed to Subscribe.
package subscription

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Names says what a subscription reads.
type Names struct {
	Topic string
	// Group is empty where it is not known, as behind a foreign subscriber.
	Group string
	// Groups lists the group of each subscription to Topic that the broker has now. It is nil
	// where Group is empty.
	Groups func() []string
	// SkipsBefore is zero unless this process has declared that the group, if it is new,
	// passes over the messages before that time.
	SkipsBefore time.Time
}

// Subscription is one channel of messages that a handler reads.
type Subscription struct {
	Names
	// End makes the subscription close, as if the context of its Subscribe had ended.
	End func()

	ctx   context.Context
	out   chan<- *message.Message
	grace time.Duration
	// greeted is nil unless a greeting was sent. It is closed once that has left the channel.
	greeted chan struct{}

	mu      sync.Mutex
	holders sync.WaitGroup
}

// New returns a subscription that is closing once ctx ends, which end must bring about. A handler
// may then take grace to finish. The owner of out must call [Subscription.Wait] before closing it.
func New(ctx context.Context, end func(), names Names, out chan<- *message.Message, grace time.Duration) *Subscription {
	return &Subscription{Names: names, End: end, ctx: ctx, out: out, grace: grace}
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
	// After the lock, no Hold is between its check and its count. It is not kept for the
	// wait, because a holder may call Hold again.
	s.mu.Lock()
	holders := &s.holders
	s.mu.Unlock()
	holders.Wait()
}

// Deliver sends a message that the broker does not know of through the channel, and
// reports whether it was acked. The caller must hold the subscription. prepare adds
// its own values to the message's context.
//
// Like the broker's messages, it is not handed out once the subscription is closing,
// and a handler that already has it may finish. See [AwaitLastAnswer].
func (s *Subscription) Deliver(msg *message.Message, prepare func(context.Context) context.Context) (acked bool) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.ctx))
	defer cancel()
	own := deepCopy(msg)
	own.SetContext(prepare(s.withArrival(ctx, msg)))
	ack, nack := own.Acked(), own.Nacked()
	if !s.send(own) {
		return false
	}
	select {
	case <-ack:
		return true
	case <-nack:
		return false
	case <-s.ctx.Done():
		return AwaitLastAnswer(ack, nack, s.grace, cancel)
	}
}

func (s *Subscription) withArrival(ctx context.Context, original *message.Message) context.Context {
	return WithArrival(ctx, &Arrival{Subscription: s, Original: original, Closing: s.ctx})
}

// send reports whether msg was taken before the subscription began to close.
func (s *Subscription) send(msg *message.Message) bool {
	if s.ctx.Err() != nil {
		return false
	}
	select {
	case s.out <- msg:
		return true
	case <-s.ctx.Done():
		return false
	}
}
