package main

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// badPrefix starts the id of an order that always fails.
const badPrefix = "bad-"

var errBadOrder = errors.New("this order always fails")

func isBad(id string) bool { return strings.HasPrefix(id, badPrefix) }

// service is a consumer as users write it: a guard and one handler, behind one of our adapters.
type service struct {
	db     *database
	store  *store.Store
	broker *adapters.Broker
	cfg    middleware.Config
	// bare replaces Install with the guard's plain middleware, which knows nothing of waiting messages.
	bare bool
	// onBad, if set, is called for each try of a bad order.
	onBad func()
}

// start subscribes, and has t count the healthy orders. Each call makes a new guard, as a restart does.
func (s service) start(ctx context.Context, topic string, t *backlogTimer) (stop func() error, err error) {
	guard, err := middleware.NewGuard(s.store, s.cfg)
	if err != nil {
		return nil, err
	}
	sub := s.broker.Subscriber(topic)
	stopRouter, err := startRouter(ctx, func(r *message.Router) {
		r.AddMiddleware(t.middleware)
		if s.bare {
			r.AddMiddleware(guard.Middleware)
		} else {
			guard.Install(r)
		}
		r.AddConsumerHandler(consumerName, topic, sub, handlerFor(func(ctx context.Context, tx *sql.Tx, o order) error {
			if !isBad(o.ID) {
				return s.db.addEntry(ctx, tx, o)
			}
			if s.onBad != nil {
				s.onBad()
			}
			return errBadOrder
		}))
	})
	if err != nil {
		return nil, err
	}
	return func() error { return errors.Join(stopRouter(), sub.Close()) }, nil
}

// middleware counts the healthy orders, and lets the bad ones pass.
func (t *backlogTimer) middleware(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (outputs []*message.Message, err error) {
		id := msg.Metadata[oncemill.MetadataBizID]
		if isBad(id) {
			return next(msg)
		}
		err = t.count(id, func() error {
			outputs, err = next(msg)
			return err
		})
		return outputs, err
	}
}

// fillTopic publishes the orders. A few come twice, so that a side cannot be fast by guarding nothing.
func fillTopic(b *adapters.Broker, topic string, ids []string) error {
	for chunk := range slices.Chunk(slices.Concat(ids[:workers/2], ids), 4*relayBatch) {
		if err := b.Publisher().Publish(topic, orderMessages(chunk)...); err != nil {
			return err
		}
	}
	return nil
}

// inMemory returns s behind a new in-process broker, which adds the least noise to what the guard does.
func (s service) inMemory(ctx context.Context, window int) (_ service, err error) {
	s.broker, err = adapters.Open(ctx, adapters.Config{URL: "memory://", MaxInFlight: window, Logger: s.db.job.log}, memory.Driver())
	return s, err
}
