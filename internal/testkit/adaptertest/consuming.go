package adaptertest

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
)

func testGroups(t *testing.T, target Target) {
	broker := target.Open(t)
	topic := Topic(t, broker, "shared", "alone")
	one, two := Subscribe(t, broker, topic, "shared"), Subscribe(t, target.Open(t), topic, "shared")
	sent := Numbered(200, 200)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	// A rebalance may repeat some messages, but members that each got all of
	// them would not be sharing.
	seen := map[string]int{}
	deliveries := 0
	for deadline := time.After(Patience); len(seen) < len(sent); deliveries++ {
		var msg *message.Message
		select {
		case msg = <-one:
		case msg = <-two:
		case <-deadline:
			require.FailNow(t, "the members missed messages", "got %d of %d", len(seen), len(sent))
		}
		require.NotNil(t, msg, "a subscription ended")
		seen[msg.UUID]++
		msg.Ack()
	}
	for watching := true; watching; {
		select {
		case msg := <-one:
			msg.Ack()
			deliveries++
		case msg := <-two:
			msg.Ack()
			deliveries++
		case <-time.After(quiet):
			watching = false
		}
	}
	assert.Less(t, deliveries, 2*len(sent))

	assert.ElementsMatch(t, sent.IDs(), FirstArrivals(t, Subscribe(t, broker, topic, "alone"), len(sent)))
}

func testWindow(t *testing.T, target Target) {
	// More than a broker has partitions by default, so one partition must supply several.
	const size = 24
	broker := target.Open(t, inFlight(size))
	topic := Topic(t, broker, group)
	sent := Numbered(200, 200)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	messages := Subscribe(t, broker, topic, group)
	var held message.Messages
	for range size {
		held = append(held, Next(t, messages))
	}
	Silent(t, messages)

	for _, msg := range held {
		msg.Ack()
	}
	assert.ElementsMatch(t, sent.IDs(), append(held.IDs(), FirstArrivals(t, messages, len(sent)-size)...))
}

func testKeyOrder(t *testing.T, target Target) {
	const total, keys = 240, 6
	broker := target.Open(t, inFlight(32))
	topic := Topic(t, broker, group)
	sent := Numbered(total, keys)
	require.NoError(t, broker.Publisher().Publish(topic, sent[:total/2]...))
	require.NoError(t, broker.Publisher().Publish(topic, sent[total/2:]...))

	messages := Subscribe(t, broker, topic, group)
	acked := map[string]int{}
	nacks := map[int]int{}
	for done := 0; done < total; {
		msg := Next(t, messages)
		key := msg.Metadata.Get(oncemill.MetadataKey)
		n, err := strconv.Atoi(msg.UUID)
		require.NoError(t, err)
		require.Equal(t, acked[key], n/keys, "message %d is out of turn for %s", n, key)
		if n%7 == 0 && nacks[n] < 2 {
			nacks[n]++
			msg.Nack()
			continue
		}
		acked[key]++
		done++
		msg.Ack()
	}
}

// More nacks than RabbitMQ's delivery limit (20) or RocketMQ's retries (16).
func testNackedKey(t *testing.T, target Target) {
	const nacks, others = 25, 50
	broker := target.Open(t)
	topic := Topic(t, broker, group)
	sent := message.Messages{Keyed("stuck", "bad"), Keyed("behind", "bad")}
	for i := range others {
		sent = append(sent, Keyed(fmt.Sprint("other-", i), fmt.Sprint("good-", i)))
	}
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	messages := Subscribe(t, broker, topic, group)
	flowed, refused := 0, 0
	for deadline := time.Now().Add(Patience); flowed < others || refused < nacks; {
		require.True(t, time.Now().Before(deadline), "only %d of the other keys flowed", flowed)
		msg := Next(t, messages)
		require.NotEqual(t, "behind", msg.UUID, "it overtook the nacked message of its key")
		if msg.UUID == "stuck" {
			refused++
			msg.Nack()
		} else {
			flowed++
			msg.Ack()
		}
	}
	assert.Equal(t, []string{"stuck", "behind"}, FirstArrivals(t, messages, 2))
}

// One message is never answered while the later ones are acked.
func testUnackedComesBack(t *testing.T, target Target) {
	broker := target.Open(t)
	topic := Topic(t, broker, group)
	sent := append(Numbered(40, 40), Keyed("behind", "key-5"))
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	messages := Subscribe(t, broker, topic, group)
	for range 40 {
		if msg := Next(t, messages); msg.UUID != "5" {
			msg.Ack()
		}
	}
	require.NoError(t, broker.Close())

	messages = Subscribe(t, target.Open(t), topic, group)
	var order []string
	for len(order) < 2 {
		if id := Receive(t, messages).UUID; id == "5" || id == "behind" {
			order = append(order, id)
		}
	}
	assert.Equal(t, []string{"5", "behind"}, order)
}
