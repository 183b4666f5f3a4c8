package subscription

import (
	"context"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Greeting asks a subscriber to send one empty message ahead of the real ones.
//
// Watermill tells a subscriber decorator no handler name, but its router writes the
// name into each message's context. A decorator that wants the name on a silent topic
// therefore asks for a message, reads the name from it, and passes it on to nobody.
type Greeting struct {
	answered atomic.Pointer[Subscription]
}

type askKey struct{}

type answerKey struct{}

// Ask returns the context to pass to Subscribe.
func (g *Greeting) Ask(ctx context.Context) context.Context {
	return context.WithValue(ctx, askKey{}, g)
}

// Answered returns the subscription that will send the greeting, or nil if the
// subscriber is not one of ours. Call it once Subscribe has returned.
func (g *Greeting) Answered() *Subscription { return g.answered.Load() }

// Is reports whether msg is the answer to g.
func (g *Greeting) Is(msg *message.Message) bool { return msg.Context().Value(answerKey{}) == g }

// Greet sends the greeting, if the subscription's context asks for one that is still
// unanswered. It does not wait. The subscriber calls it before its Subscribe returns.
// The greeting needs no ack, and its context ends when the subscription begins to close.
func (s *Subscription) Greet() {
	g, ok := s.ctx.Value(askKey{}).(*Greeting)
	if !ok {
		return
	}
	release, ok := s.Hold()
	if !ok {
		return
	}
	if !g.answered.CompareAndSwap(nil, s) {
		release()
		return
	}
	msg := message.NewMessage("", nil)
	msg.SetContext(context.WithValue(s.withArrival(s.ctx, msg.Copy()), answerKey{}, g))
	s.greeted = make(chan struct{})
	go func() {
		defer release()
		defer close(s.greeted)
		s.send(msg)
	}()
}

// AwaitGreeting returns once the greeting, if there is one, has been taken from the
// channel, or ctx has ended. The subscriber calls it before it sends a real message.
func (s *Subscription) AwaitGreeting(ctx context.Context) {
	if s.greeted == nil {
		return
	}
	select {
	case <-s.greeted:
	case <-ctx.Done():
	}
}
