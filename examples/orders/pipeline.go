package main

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// produce saves each submission together with its message.
func (s *shop) produce(ctx context.Context, orders []order) error {
	for chunk := range slices.Chunk(orders, 200) {
		if err := s.submit(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (s *shop) submit(ctx context.Context, orders []order) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	msgs := make([]*message.Message, len(orders))
	for i, o := range orders {
		if _, err := tx.ExecContext(ctx, s.sql.submit, o.BizID, o.SKU, o.Qty); err != nil {
			return err
		}
		payload, err := json.Marshal(o)
		if err != nil {
			return err
		}
		msgs[i] = message.NewMessageWithContext(ctx, watermill.NewUUID(), payload)
		msgs[i].Metadata.Set(oncemill.MetadataBizID, o.BizID)
		s.counts.expect(msgs[i].UUID)
	}
	if err := s.outbox.Publisher(tx).Publish(s.topic, msgs...); err != nil {
		return err
	}
	return tx.Commit()
}

// relay moves the outbox to the broker until ctx ends.
func (s *shop) relay(ctx context.Context) error {
	relay, err := outbox.NewRelay(s.outbox, s.broker.Publisher(), outbox.RelayConfig{})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

// consume runs handler under the guard until ctx ends.
func (s *shop) consume(ctx context.Context, handler message.NoPublishHandlerFunc) error {
	guard, err := middleware.NewGuard(s.store, middleware.Config{Outbox: s.outbox})
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NewSlogLogger(s.log))
	if err != nil {
		return err
	}
	guard.Install(router)
	router.AddConsumerHandler(consumer, s.topic, s.broker.Subscriber(consumer), handler)
	return router.Run(ctx)
}

// deduct is the handler. It takes no care about repeats.
func (s *shop) deduct(msg *message.Message) error {
	o, err := parseOrder(msg.Payload)
	if err != nil {
		return oncemill.Permanent(err)
	}
	ctx := msg.Context()
	tx, err := store.Tx(ctx)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, s.sql.addEntry, o.BizID, o.SKU, o.Qty); err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, s.sql.lower, o.SKU, openingStock-o.Qty, o.Qty)
	return err
}
