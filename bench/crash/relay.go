//go:build linux

package main

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/outbox"
)

func (w *worker) relay(ctx context.Context) error {
	broker, err := w.openBroker(ctx)
	if err != nil {
		return err
	}
	relay, err := outbox.NewRelay(w.box, trappedPublisher{broker.Publisher(), w}, outbox.RelayConfig{Lease: w.Lease, MaxBackoff: maxBackoff})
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
	p.worker.pass(beforePublish)
	err := p.Publisher.Publish(topic, msgs...)
	if err == nil {
		p.worker.pass(afterPublish)
	}
	return err
}
