package rabbitmq_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

func TestAnUnroutableMessageIsAnOutage(t *testing.T) {
	broker := shared(t).Open(t)
	topic := testenv.Name("topic")
	// More than one wave, first with no exchange and then with no queue.
	batch := adaptertest.Numbered(600, 600)
	for range 2 {
		err := broker.Publisher().Publish(topic, batch...)
		require.ErrorIs(t, err, oncemill.ErrUnavailable)
		require.ErrorContains(t, err, "declare a consumer group")
		require.NoError(t, broker.Declare(t.Context(), topic))
	}

	require.NoError(t, broker.Declare(t.Context(), topic, "g"))
	require.NoError(t, broker.Publisher().Publish(topic, batch...))
	assert.Equal(t, batch.IDs(), adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, "g"), len(batch)))
}

// The queue refuses the large message and would take the small one behind it.
func TestARefusedMessageIsNotOvertakenByItsKey(t *testing.T) {
	broker := shared(t, rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) {
		cfg.Queue.Arguments = amqp091.Table{"x-max-length-bytes": 100, "x-overflow": "reject-publish"}
	})).Open(t)
	topic := adaptertest.Topic(t, broker, "g")
	large := adaptertest.Keyed("large", "k")
	large.Payload = make([]byte, 101)

	err := broker.Publisher().Publish(topic, large, adaptertest.Keyed("small", "k"))
	require.ErrorIs(t, err, oncemill.ErrUnavailable)
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("marker", "k")))
	assert.Equal(t, "marker", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, "g")).UUID)
}

func TestADeletedQueueYieldsNoPhantom(t *testing.T) {
	target := shared(t)
	broker := target.Open(t)
	topic := adaptertest.Topic(t, broker, "g")
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	_, err := rawChannel(t, target.URL).QueueDelete(topic+":g", false, false, false)
	require.NoError(t, err)

	adaptertest.PublishEventually(t, broker, topic, adaptertest.Keyed("after", "k"))
	assert.Equal(t, "after", adaptertest.Receive(t, messages).UUID)
	adaptertest.Silent(t, messages)
}

func TestAnExistingQueueIsUsedAsItIs(t *testing.T) {
	target := shared(t)
	topic := testenv.Name("topic")
	_, err := rawChannel(t, target.URL).QueueDeclare(topic+":g", true, false, false, false, nil)
	require.NoError(t, err)

	broker := target.Open(t)
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("A-1", "k")))
	assert.Equal(t, "A-1", adaptertest.Receive(t, messages).UUID)
}

func TestNames(t *testing.T) {
	broker := shared(t).Open(t)
	base := testenv.Name("topic")
	for topic, want := range map[string]string{
		"amq.orders":             "reserves",
		base + "\n":              "control characters",
		base + "\xff":            "UTF-8",
		strings.Repeat("t", 254): "the limit is 255",
	} {
		err := broker.Declare(t.Context(), topic, "g")
		require.ErrorContains(t, err, want)
		assert.True(t, oncemill.IsPermanent(err))
	}

	require.NoError(t, broker.Declare(t.Context(), base+":a", "b"))
	require.NoError(t, broker.Declare(t.Context(), base, "a:b"))
	require.NoError(t, broker.Publisher().Publish(base+":a", message.NewMessage("other topic", nil)))
	require.NoError(t, broker.Publisher().Publish(base, message.NewMessage("this topic", nil)))
	assert.Equal(t, "this topic", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, base, "a:b")).UUID)
}

func TestTheHookCanRouteThroughOneTopicExchange(t *testing.T) {
	exchange := testenv.Name("events")
	same := func(topic string) string { return topic }
	broker := shared(t, rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) {
		cfg.Exchange.Type = "topic"
		cfg.Exchange.GenerateName = func(string) string { return exchange }
		cfg.Publish.GenerateRoutingKey, cfg.QueueBind.GenerateRoutingKey = same, same
	})).Open(t)
	one, two := adaptertest.Topic(t, broker, "g"), adaptertest.Topic(t, broker, "g")
	require.NoError(t, broker.Publisher().Publish(one, message.NewMessage("one", nil)))
	require.NoError(t, broker.Publisher().Publish(two, message.NewMessage("two", nil)))
	assert.Equal(t, "two", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, two, "g")).UUID)
}

func TestSingleActiveConsumerKeepsOrderAcrossMembers(t *testing.T) {
	target := shared(t)
	target.Configure = func(cfg *adapters.Config) { cfg.Options = map[string]string{"single_active_consumer": "true"} }
	first, second := target.Open(t, func(cfg *adapters.Config) { cfg.CloseTimeout = adaptertest.Patience }), target.Open(t)
	topic := adaptertest.Topic(t, first, "g")
	active, standby := adaptertest.Subscribe(t, first, topic, "g"), adaptertest.Subscribe(t, second, topic, "g")
	sent := adaptertest.Numbered(100, 1)
	require.NoError(t, second.Publisher().Publish(topic, sent...))

	assert.Equal(t, sent[:40].IDs(), adaptertest.FirstArrivals(t, active, 40))
	adaptertest.Silent(t, standby)

	// The standby gets nothing until the active member's handler has finished.
	running := adaptertest.Next(t, active)
	closed := make(chan error, 1)
	go func() { closed <- first.Close() }()
	adaptertest.Await(t, adaptertest.Closing(running).Done(), "Close to begin")
	adaptertest.Silent(t, standby)
	require.NoError(t, running.Context().Err())
	finishedAt := time.Now()
	running.Ack()
	require.NoError(t, adaptertest.Await(t, closed, "Close"))

	next := adaptertest.Receive(t, standby)
	assert.Equal(t, "41", next.UUID)
	assert.True(t, subscription.ArrivalFrom(next.Context()).OwnedSince.After(finishedAt))
	assert.Equal(t, sent[42:].IDs(), adaptertest.FirstArrivals(t, standby, 58))

	// After a silence it cannot know that it has been the active one all along.
	for range 3 {
		adaptertest.Silent(t, standby)
	}
	silentUntil := time.Now()
	require.NoError(t, second.Publisher().Publish(topic, adaptertest.Keyed("later", "k")))
	assert.True(t, subscription.ArrivalFrom(adaptertest.Receive(t, standby).Context()).OwnedSince.After(silentUntil))
}

func TestALostConnectionNeitherCancelsAHandlerNorWaitsForIt(t *testing.T) {
	t.Parallel()
	target := shared(t)
	proxy, url := target.Proxy(t)
	direct := target.Open(t)
	proxied := target.Open(t, func(cfg *adapters.Config) { cfg.URL, cfg.CloseTimeout = url, 2*adaptertest.Patience })
	topic := adaptertest.Topic(t, direct, "g")
	messages := adaptertest.Subscribe(t, proxied, topic, "g")
	require.NoError(t, direct.Publisher().Publish(topic, adaptertest.Keyed("running", "a")))
	running := adaptertest.Next(t, messages)
	defer running.Ack()

	proxy.Cut()
	adaptertest.Await(t, adaptertest.Closing(running).Done(), "the loss to be noticed")
	lostAt := time.Now()
	proxy.Restore()
	require.NoError(t, direct.Publisher().Publish(topic, adaptertest.Keyed("other", "b")))
	other := adaptertest.Receive(t, messages)
	assert.Equal(t, "other", other.UUID, "the redelivery waits for the running handler")
	assert.True(t, subscription.ArrivalFrom(other.Context()).OwnedSince.After(lostAt))
	require.NoError(t, running.Context().Err())
	running.Ack()
	assert.Equal(t, "running", adaptertest.Receive(t, messages).UUID)
}
