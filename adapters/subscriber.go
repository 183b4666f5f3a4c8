package adapters

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/broker/window"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

type subscriber struct {
	broker *Broker
	group  string
	life   *lifetime
	// ready, unless it is nil, must be closed before a subscription joins the group.
	ready <-chan struct{}
}

func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := s.subscribe(ctx, topic)
	if err != nil {
		return nil, fmt.Errorf("adapters: subscribe to %.255q as %.255q: %w", topic, s.group, err)
	}
	return messages, nil
}

func (s *subscriber) subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := checkNames(topic, s.group); err != nil {
		return nil, err
	}
	ctx, leave, err := s.enter(ctx)
	if err != nil {
		return nil, err
	}
	ctx, end := context.WithCancel(ctx)
	cfg, reading := s.broker.cfg, &s.broker.reading
	unlist := reading.add(topic, s.group)
	win := window.New(ctx, window.Config{
		Size:         cfg.MaxInFlight,
		NackDelay:    cfg.NackDelay,
		MaxNackDelay: cfg.MaxNackDelay,
		DrainTimeout: cfg.CloseTimeout,
		End:          end,
		Names: subscription.Names{
			Topic: topic, Group: s.group, Groups: func() []string { return reading.of(topic) }, SkipsBefore: s.broker.skipsBefore(topic, s.group),
		},
	})
	stop, err := s.broker.join(ctx, topic, s.group, s.ready, win)
	if err != nil {
		end()
		win.Close()
		unlist()
		leave()
		return nil, err
	}
	go func() {
		defer leave()
		// Last, so that whoever subscribes again finds the released messages back in their places.
		defer win.Close()
		defer unlist()
		<-ctx.Done()
		win.Drain()
		// Acks that miss the broker cost a redelivery, which is no reason to fail a shutdown.
		if err := stop(); err != nil {
			cfg.Logger.Warn("subscription did not end cleanly; some messages may be delivered again",
				"topic", topic, "group", s.group, "error", err)
		}
	}()
	return win.Messages(), nil
}

// enter returns a context that also ends with the subscriber and the broker.
// The Close of either waits for leave.
func (s *subscriber) enter(ctx context.Context) (_ context.Context, leave func(), err error) {
	all := s.broker.subscriptions
	if !all.enter() {
		return nil, nil, errClosed
	}
	if !s.life.enter() {
		all.leave()
		return nil, nil, errors.New("the subscriber is closed")
	}
	ctx, cancel := context.WithCancel(ctx)
	detachBroker := context.AfterFunc(all.ctx, cancel)
	detachSubscriber := context.AfterFunc(s.life.ctx, cancel)
	return ctx, func() {
		detachBroker()
		detachSubscriber()
		cancel()
		s.life.leave()
		all.leave()
	}, nil
}

// SubscribeInitialize implements [message.SubscribeInitializer].
func (s *subscriber) SubscribeInitialize(topic string) error {
	return s.broker.Declare(context.Background(), topic, s.group)
}

func (s *subscriber) Close() error {
	s.life.end()
	return nil
}
