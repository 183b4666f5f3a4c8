package adaptertest

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

const (
	// Patience is how long a test waits for something that must happen.
	Patience = 90 * time.Second
	// quiet is how long a test watches for something that must not.
	quiet = 500 * time.Millisecond
	poll  = 50 * time.Millisecond
	group = "workers"
)

// Config returns the target's config with short delays, after the changes.
func (tg Target) Config(changes ...func(*adapters.Config)) adapters.Config {
	cfg := adapters.Config{
		URL:            tg.URL,
		NackDelay:      5 * time.Millisecond,
		MaxNackDelay:   50 * time.Millisecond,
		ConnectTimeout: Patience,
		PublishTimeout: Patience,
		CloseTimeout:   3 * time.Second,
		Logger:         slog.New(slog.DiscardHandler),
	}
	if tg.Configure != nil {
		tg.Configure(&cfg)
	}
	for _, change := range changes {
		change(&cfg)
	}
	return cfg
}

// Open opens the broker for the length of the test.
func (tg Target) Open(t *testing.T, changes ...func(*adapters.Config)) *adapters.Broker {
	t.Helper()
	broker, err := adapters.Open(t.Context(), tg.Config(changes...), tg.Driver)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	return broker
}

// Topic declares a new topic with the groups, and returns its name.
func Topic(t *testing.T, broker *adapters.Broker, groups ...string) string {
	t.Helper()
	topic := testenv.Name("topic")
	require.NoError(t, broker.Declare(t.Context(), topic, groups...))
	return topic
}

// Subscribe joins a group until the broker is closed.
func Subscribe(t *testing.T, broker *adapters.Broker, topic, group string) <-chan *message.Message {
	t.Helper()
	messages, err := broker.Subscriber(group).Subscribe(context.Background(), topic)
	require.NoError(t, err)
	return messages
}

// Next returns the next message, unanswered.
func Next(t *testing.T, messages <-chan *message.Message) *message.Message {
	t.Helper()
	select {
	case msg, open := <-messages:
		require.True(t, open, "the subscription ended")
		return msg
	case <-time.After(Patience):
		require.FailNow(t, "no message arrived")
		return nil
	}
}

// Receive returns the next message, acked.
func Receive(t *testing.T, messages <-chan *message.Message) *message.Message {
	t.Helper()
	msg := Next(t, messages)
	msg.Ack()
	return msg
}

// FirstArrivals acks messages until it has seen n UUIDs, and returns those in
// the order in which each first arrived.
func FirstArrivals(t *testing.T, messages <-chan *message.Message, n int) []string {
	t.Helper()
	var ids []string
	seen := map[string]bool{}
	for len(ids) < n {
		if id := Receive(t, messages).UUID; !seen[id] {
			seen[id] = true
			ids = append(ids, id)
		}
	}
	return ids
}

// Silent fails the test if a message arrives soon.
func Silent(t *testing.T, messages <-chan *message.Message) {
	t.Helper()
	select {
	case msg, open := <-messages:
		require.True(t, open, "the subscription ended")
		require.FailNow(t, "an unexpected message arrived", "UUID %q", msg.UUID)
	case <-time.After(quiet):
	}
}

// Await waits for a value on signal, or for its close.
func Await[T any](t *testing.T, signal <-chan T, what string) T {
	t.Helper()
	select {
	case v := <-signal:
		return v
	case <-time.After(Patience):
		require.FailNow(t, "timed out waiting for "+what)
		panic("unreachable")
	}
}

// Keyed returns a message with id as its UUID and payload, and an ordering key.
func Keyed(id, key string) *message.Message {
	msg := message.NewMessage(id, []byte(id))
	msg.Metadata.Set(oncemill.MetadataKey, key)
	return msg
}

// Numbered returns n messages with UUIDs from 0, dealt in turn to that many keys.
func Numbered(n, keys int) message.Messages {
	msgs := make(message.Messages, n)
	for i := range msgs {
		msgs[i] = Keyed(strconv.Itoa(i), "key-"+strconv.Itoa(i%keys))
	}
	return msgs
}

// PublishEventually publishes as the relay does: it tries again after an outage.
func PublishEventually(t *testing.T, broker *adapters.Broker, topic string, msgs ...*message.Message) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for {
		err := broker.Publisher().Publish(topic, msgs...)
		if err == nil {
			return
		}
		requireUnavailable(t, err)
		require.True(t, time.Now().Before(deadline), "publishing never recovered: %v", err)
		time.Sleep(poll)
	}
}

func requireUnavailable(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, oncemill.ErrUnavailable)
	require.False(t, oncemill.IsPermanent(err), "an outage is not permanent: %v", err)
}

func deliveryOf(t *testing.T, msg *message.Message) oncemill.Delivery {
	t.Helper()
	d, ok := oncemill.DeliveryFrom(msg.Context())
	require.True(t, ok, "the context carries no delivery")
	return d
}

func inFlight(n int) func(*adapters.Config) {
	return func(cfg *adapters.Config) { cfg.MaxInFlight = n }
}

func via(url string) func(*adapters.Config) {
	return func(cfg *adapters.Config) { cfg.URL = url }
}
