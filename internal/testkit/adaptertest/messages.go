package adaptertest

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}

func testRoundTrip(t *testing.T, target Target) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	sent := map[string]*message.Message{}
	var batch message.Messages
	add := func(id string, payload []byte, metadata message.Metadata) {
		sent[id] = message.NewMessage(id, payload)
		sent[id].Metadata = metadata
		batch = append(batch, sent[id])
	}
	add("plain", []byte(`{"b": 1,  "a": 2}`), message.Metadata{"bizId": "A-1", "bizType": "order", "key": "A-1", "executeTime": "0"})
	add("nil", nil, nil)
	add("empty", []byte{}, message.Metadata{"empty": "", "key": ""})
	add("binary", everyByte, message.Metadata{"bytes": string(everyByte), "key": "\x00\x01\x02\xff", "bizId": "a b\xfe"})
	add("text", []byte("茶 ☕"), message.Metadata{"naïve 名": " '; DROP -- \r\n", "Case": "upper", "case": "lower"})
	add("reserved", []byte("x"), message.Metadata{"DELAY": "18", "TAGS": "a||b", "KEYS": "k", "CC": "q", "BCC": "q"})
	add("large", noise(900_000), message.Metadata{"long": strings.Repeat("v", 8000)})
	add("", []byte("no UUID"), nil)

	broker := target.Open(t)
	topic := Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, batch...))
	assert.Len(t, sent["plain"].Metadata, 4, "Publish changed its argument")

	messages := Subscribe(t, broker, topic, group)
	for range batch {
		got := Receive(t, messages)
		id := got.UUID
		if string(got.Payload) == "no UUID" {
			id = "" // an adapter may stand in the broker's own id
		}
		want := sent[id]
		require.NotNil(t, want, "unknown or repeated UUID %q", id)
		delete(sent, id)
		assert.True(t, string(want.Payload) == string(got.Payload), "the payload of %q changed", id) //nolint:testifylint // A diff of 900 kB helps no one.
		assert.NotNil(t, got.Metadata)
		for name, value := range want.Metadata {
			assert.Contains(t, got.Metadata, name, "message %q", id)
			assert.Equal(t, value, got.Metadata[name], "metadata %q of %q", name, id)
		}
	}
}

// Names that differ only in their separators must never share a queue or table.
func testTopicNames(t *testing.T, target Target) {
	broker := target.Open(t)
	base := testenv.Name("topic")
	pairs := [][2]string{{base + ".a", "b"}, {base + "-a", "b"}, {base + "-A", "b"}, {base, "a_b"}, {base + "_a_", "b"}, {base, "a__b"}}
	published := map[string]bool{}
	for _, p := range pairs {
		require.NoError(t, broker.Declare(t.Context(), p[0], p[1]))
	}
	for _, p := range pairs {
		if !published[p[0]] {
			published[p[0]] = true
			require.NoError(t, broker.Publisher().Publish(p[0], Keyed(p[0], "k")))
		}
	}
	var subscriptions []<-chan *message.Message
	for _, p := range pairs {
		subscriptions = append(subscriptions, Subscribe(t, broker, p[0], p[1]))
	}
	for i, messages := range subscriptions {
		msg := Receive(t, messages)
		assert.Equal(t, pairs[i][0], msg.UUID)
		assert.Equal(t, pairs[i][0], deliveryOf(t, msg).Topic)
	}
}

func testDelivery(t *testing.T, target Target) {
	type marker struct{}
	broker := target.Open(t)
	topic := Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, Numbered(2, 1)...))
	messages, err := broker.Subscriber(group).Subscribe(context.WithValue(t.Context(), marker{}, "mine"), topic)
	require.NoError(t, err)

	msg := Next(t, messages)
	first := deliveryOf(t, msg)
	assert.Equal(t, "mine", msg.Context().Value(marker{}))
	assert.Equal(t, topic, first.Topic)
	assert.Equal(t, 1, first.Count)
	msg.Payload[0] = 'X'
	msg.Metadata.Set("scribble", "x")
	msg.Nack()

	msg = Receive(t, messages)
	assert.Equal(t, "0", string(msg.Payload), "a handler's changes leaked into the redelivery")
	assert.NotContains(t, msg.Metadata, "scribble")
	want := first
	want.Count = 2
	assert.Equal(t, want, deliveryOf(t, msg))

	second := deliveryOf(t, Receive(t, messages))
	assert.Equal(t, first.Partition, second.Partition)
	if target.Offsets {
		assert.GreaterOrEqual(t, first.Offset, int64(0))
		assert.Greater(t, second.Offset, first.Offset)
	} else {
		assert.Equal(t, int64(-1), first.Offset)
	}
}

func testPublishErrors(t *testing.T, target Target) {
	broker := target.Open(t)
	pub, topic := broker.Publisher(), Topic(t, broker, group)

	require.Positive(t, target.TooLargeBytes, "the target must set TooLargeBytes")
	err := pub.Publish(topic, message.NewMessage("huge", noise(target.TooLargeBytes)))
	assert.True(t, oncemill.IsPermanent(err), "too large: %v", err)
	for _, name := range []string{"", strings.Repeat("t", 256)} {
		err = pub.Publish(name, Keyed("lost", "k"))
		assert.True(t, oncemill.IsPermanent(err), "a topic of %d bytes: %v", len(name), err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	late := Keyed("late", "k")
	late.SetContext(ctx)
	err = pub.Publish(topic, late)
	requireUnavailable(t, err)
	require.ErrorIs(t, err, context.Canceled)

	require.NoError(t, pub.Publish(topic))
	require.NoError(t, pub.Publish(topic, Keyed("good", "k")))
	assert.Equal(t, "good", Receive(t, Subscribe(t, broker, topic, group)).UUID)

	require.NoError(t, broker.Close())
	requireUnavailable(t, pub.Publish(topic, Keyed("closed", "k")))
}

func testNoAutoCreate(t *testing.T, target Target) {
	broker := target.Open(t, func(cfg *adapters.Config) { cfg.NoAutoCreate = true })
	topic := testenv.Name("topic")

	err := broker.Publisher().Publish(topic, Keyed("early", "k"))
	requireUnavailable(t, err)
	require.ErrorContains(t, err, topic)
	_, err = broker.Subscriber(group).Subscribe(t.Context(), topic)
	require.ErrorContains(t, err, topic)

	require.NoError(t, broker.Declare(t.Context(), topic, group))
	PublishEventually(t, broker, topic, Keyed("declared", "k"))
	require.NoError(t, broker.Declare(t.Context(), topic, group), "declaring twice")
	assert.Equal(t, "declared", Receive(t, Subscribe(t, broker, topic, group)).UUID)
}
