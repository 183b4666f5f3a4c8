package middleware_test

import (
	"context"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

type (
	placeOrder struct {
		BizID string `json:"bizId"`
	}
	orderPlaced placeOrder
	orderPaid   placeOrder
)

func TestCQRSRunsUnderTheGuardAndPublishesThroughTheOutbox(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{ID: middleware.FromJSON("bizId")})
		r.router.AddMiddleware(r.guard.Stack)
		feeds, marshaler, first := map[string]*feed{"commands": newFeed(), "events": newFeed()}, cqrs.JSONMarshaler{}, firstTime()
		commands := must(cqrs.NewCommandBusWithConfig(r.box, cqrs.CommandBusConfig{
			GeneratePublishTopic: func(cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return "commands", nil },
			Marshaler:            marshaler,
		}))
		events := must(cqrs.NewEventBusWithConfig(r.box, cqrs.EventBusConfig{
			GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return "events", nil },
			Marshaler:            marshaler,
		}))

		must(must(cqrs.NewCommandProcessorWithConfig(r.router, cqrs.CommandProcessorConfig{
			GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) { return "commands", nil },
			SubscriberConstructor: func(cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return feeds["commands"], nil
			},
			Marshaler: marshaler,
		})).AddHandler(cqrs.NewCommandHandler("place", func(ctx context.Context, c *placeOrder) error {
			err := errors.Join(r.Effect(ctx, "place"), events.Publish(ctx, orderPlaced(*c)), events.Publish(ctx, orderPaid(*c)))
			if err == nil && first("") {
				return errHandler
			}
			return err
		})))
		check(must(cqrs.NewEventGroupProcessorWithConfig(r.router, cqrs.EventGroupProcessorConfig{
			GenerateSubscribeTopic: func(cqrs.EventGroupProcessorGenerateSubscribeTopicParams) (string, error) { return "events", nil },
			SubscriberConstructor: func(cqrs.EventGroupProcessorSubscriberConstructorParams) (message.Subscriber, error) {
				return feeds["events"], nil
			},
			Marshaler: marshaler,
		})).AddHandlersGroup("report",
			cqrs.NewGroupEventHandler(func(ctx context.Context, _ *orderPlaced) error { return r.Effect(ctx, "placed") }),
			cqrs.NewGroupEventHandler(func(ctx context.Context, _ *orderPaid) error { return r.Effect(ctx, "paid") }),
		))
		r.start()
		r.relayTo(func(topic string, msg *message.Message) error {
			<-feeds[topic].send(msg)
			<-feeds[topic].send(msg)
			return nil
		})

		for range 2 {
			require.NoError(t, r.store.InTx(t.Context(), func(ctx context.Context) error { return commands.Send(ctx, placeOrder{"A-1"}) }))
		}
		testdb.Await(t, "the outbox is empty", func() bool { return r.Count("outbox_message") == 0 })
		require.Equal(t, testdb.Once("place", "placed", "paid"), r.Ledger())
		require.Equal(t, 3, r.Count("idempotent_record WHERE biz_id = ?", []byte("A-1")))
	})
}
