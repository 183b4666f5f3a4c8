//go:build linux

package main

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/outbox"
)

func (w *worker) relay(ctx context.Context) error {
	brokers, err := w.openBrokers(ctx)
	if err != nil {
		return err
	}
	publishers := map[string]message.Publisher{}
	for name, broker := range brokers {
		publishers[name] = trappedPublisher{broker.Publisher(), w}
	}
	relay, err := outbox.NewRoutedRelay(w.box, outbox.Routes{Brokers: publishers}, outbox.RelayConfig{Lease: w.Lease, MaxBackoff: maxBackoff})
	if err != nil {
		return err
	}
	w.ready()
	return relay.Run(ctx)
}

type trappedPublisher struct {
	message.Publisher
	worker *worker
}

func (p trappedPublisher) Publish(topic string, msgs ...*message.Message) error {
	return p.trap(func() error { return p.Publisher.Publish(topic, msgs...) })
}

// Bursts keeps the wrapper from hiding the adapter's.
func (p trappedPublisher) Bursts() wire.PublishBurst {
	publish := wire.BurstsOf(p.Publisher)
	if publish == nil {
		return nil
	}
	return func(ctx context.Context, topic string, msgs []*message.Message) (sent int, err error) {
		err = p.trap(func() (err error) { sent, err = publish(ctx, topic, msgs); return err })
		return sent, err
	}
}

func (p trappedPublisher) trap(publish func() error) error {
	p.worker.pass(beforePublish)
	err := publish()
	if err == nil {
		p.worker.pass(afterPublish)
	}
	return err
}
