package kafka_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

const fetchRequest = 1

// named returns n messages of one key, whose UUIDs start with prefix.
func named(prefix string, n int) message.Messages {
	msgs := adaptertest.Numbered(n, 1)
	for _, msg := range msgs {
		msg.UUID = prefix + msg.UUID
	}
	return msgs
}

// fetchBrake holds up a client's fetches while it is on, as a long pause or a full window does.
type fetchBrake struct {
	mu   sync.Mutex
	gate *gate
}

func (b *fetchBrake) option() kafka.Option {
	return tap{func(apiKey int) bool {
		b.mu.Lock()
		g := b.gate
		b.mu.Unlock()
		if apiKey == fetchRequest && g != nil {
			g.pass()
		}
		return true
	}}.option()
}

func (b *fetchBrake) during(t *testing.T, change func()) {
	t.Helper()
	g := newGate()
	defer g.open()
	b.mu.Lock()
	b.gate = g
	b.mu.Unlock()
	adaptertest.Await(t, g.reached, "the next fetch")
	change()
}

func remakeTopic(t *testing.T, target adaptertest.Target, topic string, partitions int32) {
	t.Helper()
	a := admin(t, target)
	before, err := a.DescribeTopics([]string{topic})
	require.NoError(t, err)
	require.NoError(t, a.DeleteTopic(topic))
	// A subscriber may get there first.
	if err := a.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 1}, false); err != nil {
		require.ErrorIs(t, err, sarama.ErrTopicAlreadyExists)
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		after, err := a.DescribeTopics([]string{topic})
		require.NoError(c, err)
		assert.Equal(c, sarama.ErrNoError, after[0].Err)
		assert.NotEqual(c, before[0].Uuid, after[0].Uuid)
	}, adaptertest.Patience, poll)
}

// The new log has reached the old position by the time the subscriber looks, so no offset is out of range.
func TestRemadeTopicIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	for name, n := range map[string]int{"Longer": 8, "AsLong": 5, "Shorter": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target, brake, log := sharedTarget(t), &fetchBrake{}, &adaptertest.Log{}
			broker, group := target.Open(t, onePartition), testenv.Name("group")
			topic := adaptertest.Topic(t, broker)
			target.Driver = kafka.Driver(brake.option())
			messages := adaptertest.Subscribe(t, target.Open(t, onePartition, log.Attach), topic, group)
			require.NoError(t, broker.Publisher().Publish(topic, named("old", 5)...))
			adaptertest.FirstArrivals(t, messages, 5)

			sent := named("new", n)
			brake.during(t, func() {
				remakeTopic(t, target, topic, 1)
				adaptertest.PublishEventually(t, broker, topic, sent...)
			})
			assert.Equal(t, sent.IDs(), adaptertest.FirstArrivals(t, messages, n))
			awaitCommitted(t, target, topic, group, int64(n))
			log.Await(t, "deleted and made again", topic)
		})
	}
}

// Kafka drops a deleted topic's offsets, but a member that closes later commits its own to the new topic.
func TestOffsetFromADeletedTopicIsNotBelieved(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	broker, group := target.Open(t, onePartition), testenv.Name("group")
	topic := adaptertest.Topic(t, broker)
	require.NoError(t, broker.Publisher().Publish(topic, named("old", 5)...))
	first := target.Open(t)
	adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, first, topic, group), 5)
	awaitCommitted(t, target, topic, group, 5)
	require.NoError(t, first.Close())
	offsets, err := admin(t, target).ListConsumerGroupOffsets(group, nil)
	require.NoError(t, err)
	stamp := offsets.GetBlock(topic, 0).Metadata

	remakeTopic(t, target, topic, 1)
	sent := named("new", 8)
	adaptertest.PublishEventually(t, broker, topic, sent...)
	commitOffset(t, target, topic, group, 5, stamp)
	assert.Equal(t, sent.IDs(), adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, group), 8))

	// An operator's reset holds, also from a tool that leaves the rest of the commit as it was.
	reset := testenv.Name("group")
	commitOffset(t, target, topic, reset, 6, stamp)
	assert.Equal(t, sent[6:].IDs(), adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, reset), 2))
}

// commitOffset does what an operator's tool does, in a group that has no members.
func commitOffset(t *testing.T, target adaptertest.Target, topic, group string, offset int64, metadata string) {
	t.Helper()
	client := admin(t, target)
	commit := &sarama.OffsetCommitRequest{Version: 2, ConsumerGroup: group, ConsumerGroupGeneration: -1, RetentionTime: -1}
	commit.AddBlock(topic, 0, offset, 0, metadata)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		coordinator, err := client.Coordinator(group)
		require.NoError(c, err)
		res, err := coordinator.CommitOffset(commit)
		require.NoError(c, err)
		require.ErrorIs(c, res.Errors[topic][0], sarama.ErrNoError)
	}, adaptertest.Patience, poll)
}

func TestProcessReadsARemadeTopicFromItsStart(t *testing.T) {
	t.Parallel()
	p, brake := newPipeline(t, sharedTarget(t)), &fetchBrake{}
	p.in = adaptertest.Topic(t, p.target.Open(t, onePartition))
	p.start(t, "a", p.copy, brake.option())
	p.feed(t, 5)
	p.awaitOutputs(t, 5)
	brake.during(t, func() {
		remakeTopic(t, p.target, p.in, 1)
		adaptertest.PublishEventually(t, p.target.Open(t), p.in, adaptertest.Numbered(13, pipelineKeys)[5:]...)
	})
	p.awaitOutputs(t, 8)
	require.NoError(t, exactlyOnce(p.outputs(t, sarama.ReadCommitted), 13))
}

func TestRecordsDeletedUnreadAreReported(t *testing.T) {
	t.Parallel()
	target, brake, log := sharedTarget(t), &fetchBrake{}, &adaptertest.Log{}
	broker, group := target.Open(t, onePartition), testenv.Name("group")
	topic := adaptertest.Topic(t, broker)
	target.Driver = kafka.Driver(brake.option())
	messages := adaptertest.Subscribe(t, target.Open(t, log.Attach), topic, group)
	sent := adaptertest.Numbered(10, 1)
	require.NoError(t, broker.Publisher().Publish(topic, sent[:2]...))
	adaptertest.FirstArrivals(t, messages, 2)

	brake.during(t, func() {
		require.NoError(t, broker.Publisher().Publish(topic, sent[2:]...))
		require.NoError(t, admin(t, target).DeleteRecords(topic, map[int32]int64{0: 7}))
	})
	assert.Equal(t, sent[7:].IDs(), adaptertest.FirstArrivals(t, messages, 3))
	log.Await(t, "level=ERROR", "before the group read them", "offset=2", "resume=7")

	away := testenv.Name("group")
	commitOffset(t, target, topic, away, 4, "")
	assert.Equal(t, "7", adaptertest.Receive(t, adaptertest.Subscribe(t, target.Open(t, log.Attach), topic, away)).UUID)
	log.Await(t, "level=ERROR", away, "offset=4", "resume=7")
}

func TestAddedPartitionsAreReadFromTheirStart(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	target.Driver = kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Metadata.RefreshFrequency = 500 * time.Millisecond }))
	broker := target.Open(t, onePartition)
	topic := adaptertest.Topic(t, broker)
	messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("0", "k")))
	adaptertest.Receive(t, messages)

	a := admin(t, target)
	require.NoError(t, a.CreatePartitions(topic, 4, nil, false))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		found, err := a.DescribeTopics([]string{topic})
		require.NoError(c, err)
		assert.Len(c, found[0].Partitions, 4)
	}, adaptertest.Patience, poll)
	sent := adaptertest.Numbered(40, 40)
	adaptertest.PublishEventually(t, target.Open(t), topic, sent...)
	assert.ElementsMatch(t, sent.IDs(), adaptertest.FirstArrivals(t, messages, 40))
}

// A cooperative rebalance would move partitions without ending the generation that reads them.
func TestCooperativeStrategyStillHandsPartitionsOver(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	target.Driver = kafka.Driver(quickRebalances, kafka.WithSaramaConfig(func(sc *sarama.Config) {
		sc.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
	}))
	leaving, staying, group := target.Open(t, onePartition), target.Open(t), testenv.Name("group")
	topic := adaptertest.Topic(t, leaving)
	adaptertest.Subscribe(t, leaving, topic, group)
	awaitMembers(t, target, group, 1)
	messages := adaptertest.Subscribe(t, staying, topic, group)
	awaitMembers(t, target, group, 2)
	require.NoError(t, leaving.Close())
	require.NoError(t, staying.Publisher().Publish(topic, adaptertest.Keyed("id", "k")))
	assert.Equal(t, "id", adaptertest.Receive(t, messages).UUID)
}

// The leader is older than the group's offset, and stays so: its log was restored from a backup.
func TestLeaderThatStaysOlderThanTheOffsetIsBelievedInTheEnd(t *testing.T) {
	t.Parallel()
	target, log := sharedTarget(t), &adaptertest.Log{}
	target.Driver = kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Consumer.Retry.Backoff = time.Millisecond }))
	broker, group := target.Open(t, onePartition, option("session_timeout", "6s"), log.Attach), testenv.Name("group")
	topic := adaptertest.Topic(t, broker)
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("id", "k")))
	found, err := firstNode(t, target).GetMetadata(sarama.NewMetadataRequest(sarama.V2_8_0_0, []string{topic}))
	require.NoError(t, err)
	commitOffset(t, target, topic, group, 9, fmt.Sprintf("oncemill/1 offset=9 epoch=7 topic=%q cluster=%q", found.Topics[0].Uuid, *found.ClusterID))

	assert.Equal(t, "id", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, group)).UUID)
	assert.Regexp(t, `(?s)met an error.*partition 0.*past the end`, log.String())
}
