package stack

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// Decorate is the subscriber decorator for a router on which every handler has the stack.
// It starts each consumer before its first message, and gives one that reads from a
// foreign subscriber a way back in.
func (s *Stack) Decorate(router *message.Router) message.SubscriberDecorator {
	s.registry.expectRouter(router)
	return func(sub message.Subscriber) (message.Subscriber, error) {
		return &subscriber{Subscriber: sub, stack: s, router: router}, nil
	}
}

// Bind does the same for one handler that brings its own stack, and wraps that handler's
// subscriber. Guards on the router pass its messages through: see [UnlessBound].
func (s *Stack) Bind(router *message.Router, handler string, sub message.Subscriber) message.Subscriber {
	s.registry.expectRouter(router)
	return &subscriber{Subscriber: sub, stack: s, router: router, handler: handler}
}

// boundTo is a context key on the messages of a bound handler's own subscription.
// Its name and topic alone would also fit a plain handler on another router.
type boundTo struct{ handler, topic string }

// UnlessBound returns guarded as a handler. It passes the messages of a handler that has its
// own stack straight to h, so that router-level middleware does not guard them twice.
func UnlessBound(h message.HandlerFunc, guarded message.NoPublishHandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		ctx := msg.Context()
		if ctx.Value(boundTo{message.HandlerNameFromCtx(ctx), message.SubscribeTopicFromCtx(ctx)}) != nil {
			return h(msg)
		}
		return nil, guarded(msg)
	}
}

type subscriber struct {
	message.Subscriber
	stack  *Stack
	router *message.Router
	// handler is empty in a decorator, which learns the name from a message.
	handler string
}

// String keeps the name that Watermill's logs and metrics give a subscriber.
func (s *subscriber) String() string {
	if named, ok := s.Subscriber.(fmt.Stringer); ok {
		return named.String()
	}
	return strings.TrimLeft(fmt.Sprintf("%T", s.Subscriber), "*")
}

// greetingLimit is how long Subscribe waits for a greeting, which a user's own decorator may have dropped.
const greetingLimit = 5 * time.Second

func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.stack.registry.noteRouter(ctx, s.router)
	p := &pump{topic: topic, out: make(chan *message.Message)}
	if s.handler != "" {
		ctx = context.WithValue(ctx, boundTo{s.handler, topic}, true)
		p.bound = boundTo{s.handler, topic}
	}
	p.ctx, p.cancel = context.WithCancel(ctx)
	var err error
	if p.in, err = s.Subscriber.Subscribe(p.greeting.Ask(p.ctx), topic); err != nil {
		p.cancel()
		return nil, err
	}

	handler, sub := s.handler, p.greeting.Answered()
	var first *message.Message
	if sub != nil && sub.Topic != topic {
		sub = nil // a wrapper has changed the topic, so that subscription is no way back to this handler
	}
	if handler != "" && sub == nil {
		sub = p.foreignSubscription(p.ctx)
	} else if handler == "" && sub != nil {
		select {
		case first = <-p.in:
		case <-time.After(greetingLimit):
		}
		if first != nil {
			handler = message.HandlerNameFromCtx(first.Context())
		}
	}
	if handler != "" {
		if err := s.stack.start(p.ctx, handler, sub); err != nil {
			p.cancel()
			go p.run(first)
			go nackAll(p.out)
			return nil, err
		}
	}
	go p.run(first)
	return p.out, nil
}

func nackAll(messages <-chan *message.Message) {
	for msg := range messages {
		msg.Nack()
	}
}

// pump passes one subscription's messages on to the router.
type pump struct {
	ctx      context.Context
	cancel   func()
	topic    string
	bound    boundTo
	greeting subscription.Greeting
	in       <-chan *message.Message
	out      chan *message.Message
	// foreign is the way back into out. It is nil until a message has needed it.
	foreign    *subscription.Subscription
	ownedSince time.Time
}

func (p *pump) run(first *message.Message) {
	if first != nil {
		p.pass(first)
	}
	for msg := range p.in {
		p.pass(msg)
	}
	if p.cancel(); p.foreign != nil {
		p.foreign.Wait()
	}
	close(p.out)
}

func (p *pump) pass(msg *message.Message) {
	if p.greeting.Is(msg) {
		msg.Ack()
		return
	}
	if a := subscription.ArrivalFrom(msg.Context()); a == nil || a.Subscription == nil || a.Subscription.Topic != p.topic {
		p.adopt(msg)
	}
	// Not every subscriber derives its messages' contexts from the one that Subscribe got.
	if p.bound.handler != "" && msg.Context().Value(p.bound) == nil {
		msg.SetContext(context.WithValue(msg.Context(), p.bound, true))
	}
	p.out <- msg
}

// adopt makes the pump the way back in for a foreign subscriber's message.
func (p *pump) adopt(msg *message.Message) {
	if p.foreign == nil {
		p.foreignSubscription(withRouterValues{p.ctx, msg.Context()})
	}
	if p.ownedSince.IsZero() {
		p.ownedSince = time.Now()
	}
	p.foreign.Adopt(msg, p.ownedSince)
}

func (p *pump) foreignSubscription(ctx context.Context) *subscription.Subscription {
	p.foreign = subscription.New(ctx, p.cancel, subscription.Names{Topic: p.topic}, p.out, subscription.ForeignGrace)
	return p.foreign
}

// withRouterValues adds what the router has put in a message's context, such as the
// handler's name. A due row that enters at a decorator has missed the step that sets
// those, and their keys are private, so they are known by their package.
type withRouterValues struct {
	context.Context
	named context.Context
}

var routerPackage = reflect.TypeFor[message.Router]().PkgPath()

func (c withRouterValues) Value(key any) any {
	if key != nil && reflect.TypeOf(key).PkgPath() == routerPackage {
		return c.named.Value(key)
	}
	return c.Context.Value(key)
}
