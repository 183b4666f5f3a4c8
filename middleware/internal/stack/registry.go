package stack

// This file is where the stack meets the consumer registry.

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// registry is the stack's part of the consumer registry, and registration one consumer's.
type (
	registry     struct{}
	registration struct{}
)

func (r *registry) init(*Stack) {}

// service names the program.
func (r *registry) service() string { return "" }

// noteRouter is called at each Subscribe through Decorate or Bind, under the router's lock.
func (s *Stack) noteRouter(*message.Router) {}

// start begins a handler's consumer ahead of its first message. An error fails the router's Run.
func (s *Stack) start(_ context.Context, handler string, sub *subscription.Subscription) error {
	name, err := s.cfg.Identifier.Names.NameOf(handler, s.cfg.Identifier.Pins)
	if err != nil {
		return err
	}
	s.poller.attach(s.consumerNamed(name), sub)
	return nil
}

// admit comes before each try, and leave after all that the try has stored. stacked is false for
// [Stack.TryOnce]. After an error the message is identified afresh, and admit is called again.
func (s *Stack) admit(c *consumer, m *Message, stacked bool) (leave func(applied bool), err error) {
	if stacked && m.arrival != nil {
		s.poller.attach(c, m.arrival.Subscription)
	}
	return func(bool) {}, nil
}

// refreshRegistry is called by the poller, once for each pollInterval.
func (s *Stack) refreshRegistry(context.Context) {}

// isPaused keeps the poller from leasing a consumer's rows.
func (s *Stack) isPaused(*consumer) bool { return false }

// noteSlowed must not block.
func (s *Stack) noteSlowed(*consumer, bool) {}

// leaveRegistry is called when a consumer's last subscription in this process begins to close.
func (s *Stack) leaveRegistry(*consumer) {}
