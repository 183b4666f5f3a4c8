package adapters_test

import (
	"bytes"
	"log/slog"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

var inMemory = adaptertest.Target{URL: "memory://", Driver: memory.Driver()}

func TestAFanInEndsWithAnyOfItsSubscriptions(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	first := inMemory.Open(t)
	second := inMemory.Open(t, func(cfg *adapters.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
	messages, err := adapters.FanIn(first.Subscriber("stock"), second.Subscriber("stock")).Subscribe(t.Context(), "orders")
	require.NoError(t, err)
	adaptertest.Subscribe(t, second, "orders", "mail")
	require.NoError(t, second.Publisher().Publish("orders", adaptertest.Keyed("A", "K")))
	adaptertest.Next(t, messages).Nack()
	again := adaptertest.Receive(t, messages)
	assert.Equal(t, "A", again.UUID)
	assert.Equal(t, []string{"stock", "mail"}, subscription.ArrivalFrom(again.Context()).Subscription.Groups())

	require.NoError(t, second.Close())
	assert.Nil(t, adaptertest.Await(t, messages, "the end"))
	assert.Contains(t, log.String(), "one subscription of a fan-in has ended")
}

func TestAFanInThatCannotSubscribeKeepsNoMessage(t *testing.T) {
	t.Parallel()
	broker := inMemory.Open(t)
	topic := adaptertest.Topic(t, broker, "stock")
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("A", "K")))
	for want, subs := range map[string][]message.Subscriber{
		"subscriber 2 of the fan-in": {broker.Subscriber("stock"), broker.Subscriber("")},
		"none may be nil":            {broker.Subscriber("stock"), nil},
		"at least one":               nil,
	} {
		sub := adapters.FanIn(subs...)
		_, err := sub.Subscribe(t.Context(), topic)
		require.ErrorContains(t, err, want)
		require.NoError(t, sub.Close())
	}
	assert.Equal(t, "A", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, "stock")).UUID)
}
