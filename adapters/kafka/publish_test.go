package kafka_test

import (
	"bytes"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/internal/wire"
)

func sized(id, key string, size int) *message.Message {
	msg := adaptertest.Keyed(id, key)
	msg.Payload = bytes.Repeat([]byte{'x'}, size)
	return msg
}

func TestKeysArePartitionedAsInJava(t *testing.T) {
	t.Parallel()
	// From BuiltInPartitioner.partitionForKey of kafka-clients 4.1.1, with 7 partitions.
	java := map[string]int{"a": 5, "ab": 0, "abc": 4, "abcd": 5, "order-1": 4, "order-2": 1, "customer:42": 6, "茶": 1, "A-1000000007": 3}
	broker := sharedTarget(t).Open(t, option("partitions", "7"))
	topic := adaptertest.Topic(t, broker)
	for key := range java {
		require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("id", key)))
	}

	messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
	got := map[string]int{}
	for range java {
		d, _ := oncemill.DeliveryFrom(adaptertest.Receive(t, messages).Context())
		got[d.Key], _ = strconv.Atoi(d.Partition)
	}
	assert.Equal(t, java, got)
}

func TestMessagesWithNoKeyAreSpread(t *testing.T) {
	t.Parallel()
	broker := sharedTarget(t).Open(t, option("partitions", "2"))
	topic := adaptertest.Topic(t, broker)
	sent := make(message.Messages, 60)
	for i := range sent {
		sent[i] = adaptertest.Keyed(strconv.Itoa(i), "")
	}
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
	partitions := map[string]bool{}
	for range sent {
		d, _ := oncemill.DeliveryFrom(adaptertest.Receive(t, messages).Context())
		partitions[d.Partition] = true
	}
	assert.Len(t, partitions, 2)
}

// The broker refuses a whole batch, which the linger fills from both callers.
func TestRefusedMessageFailsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	topic := topicWith(t, target, "max.message.bytes", "10000")
	target.Driver = kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Producer.Flush.Frequency = 6 * poll }))
	broker := target.Open(t)
	pub := broker.Publisher()
	require.NoError(t, pub.Publish(topic, sized("first", "a", 1)))

	var calls sync.WaitGroup
	calls.Go(func() {
		err := pub.Publish(topic, sized("huge", "bad", 20_000), sized("behind", "bad", 1))
		assert.ErrorIs(t, err, oncemill.ErrTooLarge)
		assert.True(t, oncemill.IsPermanent(err), "%v", err)
	})
	// Each fits, though together they do not.
	calls.Go(func() { assert.NoError(t, pub.Publish(topic, sized("b", "b", 6000), sized("c", "c", 6000))) })
	calls.Wait()
	require.NoError(t, pub.Publish(topic, sized("last", "a", 1)))

	messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
	var got []string
	for range 4 {
		got = append(got, adaptertest.Receive(t, messages).UUID)
	}
	assert.Equal(t, []string{"first", "b", "c", "last"}, got, "nothing may overtake the refused message of its key")
}

func TestCompactedTopic(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	topic := topicWith(t, target, "cleanup.policy", "compact")
	broker := target.Open(t)

	err := broker.Publisher().Publish(topic, message.NewMessage("no key", []byte("x")))
	assert.True(t, oncemill.IsPermanent(err), "%v", err)

	empty := adaptertest.Keyed("empty", "k")
	empty.Payload = nil
	require.NoError(t, broker.Publisher().Publish(topic, empty))
	got := adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, testenv.Name("group")))
	assert.NotNil(t, got.Payload, "an empty payload became a tombstone")

	// Another program's record has its key in no header, and so has its replay.
	replay := message.NewMessage("replay", []byte("x"))
	parked := oncemill.Key{Consumer: "stock", BizID: "A"}
	replay.Metadata.Set(wire.MetadataReplay, wire.Replay{Key: parked, Topic: topic, Letter: []byte{1}}.Encode())
	require.NoError(t, broker.Publisher().Publish(topic, replay))
}

func TestWhatKafkaCanNeverTakeIsPermanent(t *testing.T) {
	t.Parallel()
	broker := sharedTarget(t).Open(t)
	pub, base := broker.Publisher(), testenv.Name("topic")
	require.NoError(t, broker.Declare(t.Context(), base+".a"))

	// Kafka takes the last for the same name as the one just declared.
	for _, topic := range []string{"with space", "茶", ".", "..", "a/b", "a\n", strings.Repeat("t", 250), base + "_a"} {
		err := pub.Publish(topic, adaptertest.Keyed("id", "k"))
		assert.True(t, oncemill.IsPermanent(err), "topic %q: %v", topic, err)
	}
	for _, value := range []string{"", "forged"} {
		msg := adaptertest.Keyed("id", "k")
		msg.Metadata.Set("_watermill_message_uuid", value)
		err := pub.Publish(base+".a", msg)
		assert.True(t, oncemill.IsPermanent(err), "%v", err)
		assert.ErrorContains(t, err, "reserved")
	}
}

func TestLargerLimitLetsLargerMessagesThrough(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	topic := topicWith(t, target, "max.message.bytes", "4000000")
	broker := target.Open(t, option("max_message_bytes", "4000000"))
	require.NoError(t, broker.Publisher().Publish(topic, sized("big", "k", 3_000_000)))
	assert.Len(t, adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))).Payload, 3_000_000)
}

// The broker has written the record, and the retry must not write it again.
func TestLostConfirmationWritesNoSecondRecord(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	direct := target.Open(t, onePartition)
	topic := adaptertest.Topic(t, direct)
	messages := adaptertest.Subscribe(t, direct, topic, testenv.Name("group"))
	proxy, url := target.Proxy(t)
	target.URL = url
	pub := target.Open(t).Publisher()
	require.NoError(t, pub.Publish(topic, adaptertest.Keyed("0", "k")))
	require.Equal(t, "0", adaptertest.Receive(t, messages).UUID)

	proxy.DropReplies()
	published := make(chan error, 1)
	go func() { published <- pub.Publish(topic, adaptertest.Keyed("1", "k"), adaptertest.Keyed("2", "k")) }()
	require.Equal(t, "1", adaptertest.Receive(t, messages).UUID)
	require.Eventually(t, func() bool { return proxy.Dropped() > 0 }, adaptertest.Patience, poll)
	proxy.Restore()

	require.NoError(t, adaptertest.Await(t, published, "Publish"))
	assert.Equal(t, "2", adaptertest.Receive(t, messages).UUID)
}

func TestDeletedTopicIsCreatedAgain(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	broker := target.Open(t, onePartition)
	topic := adaptertest.Topic(t, broker)
	messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Numbered(3, 1)...))
	adaptertest.FirstArrivals(t, messages, 3)

	a := admin(t, target)
	require.NoError(t, a.DeleteTopic(topic))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		found, err := a.DescribeTopics([]string{topic})
		require.NoError(c, err)
		assert.Equal(c, sarama.ErrUnknownTopicOrPartition, found[0].Err)
	}, adaptertest.Patience, poll)

	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NoError(c, broker.Publisher().Publish(topic, adaptertest.Keyed("after", "k")))
	}, adaptertest.Patience, poll)
	assert.Equal(t, "after", adaptertest.Receive(t, messages).UUID)
}
