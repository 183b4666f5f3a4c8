package kafka_test

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func init() {
	// It acks 51 messages, but for number 5.
	children["slow"] = func(args []string) error {
		broker, err := adapters.Open(context.Background(), adapters.Config{URL: args[0]}, kafka.Driver())
		if err != nil {
			return err
		}
		messages, err := broker.Subscriber(args[2]).Subscribe(context.Background(), args[1])
		if err != nil {
			return err
		}
		for msg := range messages {
			if msg.UUID != "5" {
				msg.Ack()
			}
			fmt.Fprintln(os.Stdout, "saw", msg.UUID)
		}
		return nil
	}
}

func TestSlowOffsetComesBackAfterAKill(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	broker, group := target.Open(t, onePartition), testenv.Name("group")
	topic := adaptertest.Topic(t, broker)
	sent := adaptertest.Numbered(51, 51)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	c := startChild(t, "slow", target.URL+"?session_timeout=6s&commit_interval=20ms", topic, group)
	c.await(t, "saw 50")
	awaitCommitted(t, target, topic, group, 5)
	c.kill()

	assert.Equal(t, sent[5:].IDs(), adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, group), 46))
	awaitCommitted(t, target, topic, group, 51)
}

// The log has lost its tail. Were the offset to stay, it would pass over the records that grow up to it.
func TestAnOffsetPastTheEndIsRewound(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	broker, group := target.Open(t, onePartition), testenv.Name("group")
	topic := adaptertest.Topic(t, broker)
	sent := adaptertest.Numbered(5, 1)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	commitOffset(t, target, topic, group, 1000, "")

	assert.Equal(t, sent.IDs(), adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, group), 5))
	awaitCommitted(t, target, topic, group, 5)
}

func TestOffsetsAreCommittedInBatchesAndOnClose(t *testing.T) {
	t.Parallel()
	const offsetCommit = 8
	target := sharedTarget(t)
	var commits atomic.Int32
	target.Driver = kafka.Driver(tap{func(apiKey int) bool {
		if apiKey == offsetCommit {
			commits.Add(1)
		}
		return true
	}}.option())
	broker := target.Open(t, onePartition, option("commit_interval", "1h"), func(cfg *adapters.Config) { cfg.CloseTimeout = adaptertest.Patience })
	topic, group := adaptertest.Topic(t, broker), testenv.Name("group")
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Numbered(500, 500)...))

	adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, group), 500)
	require.NoError(t, broker.Close())
	awaitCommitted(t, target, topic, group, 500)
	awaitMembers(t, target, group, 0)
	assert.Equal(t, int32(1), commits.Load())
}

func TestGroupPerTopicNamesTheKafkaGroup(t *testing.T) {
	t.Parallel()
	target := isolated(sharedTarget(t))
	broker := target.Open(t, onePartition)
	topic := adaptertest.Topic(t, broker)
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("id", "k")))
	adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, "billing"))
	awaitCommitted(t, target, topic, "billing."+topic, 1)
}

func TestOneGroupOnTwoTopics(t *testing.T) {
	t.Parallel()
	broker, group := sharedTarget(t).Open(t, onePartition), testenv.Name("group")
	one, two := adaptertest.Topic(t, broker), adaptertest.Topic(t, broker)
	fromOne, fromTwo := adaptertest.Subscribe(t, broker, one, group), adaptertest.Subscribe(t, broker, two, group)
	require.NoError(t, broker.Publisher().Publish(one, adaptertest.Keyed("one", "k")))
	require.NoError(t, broker.Publisher().Publish(two, adaptertest.Keyed("two", "k")))
	assert.Equal(t, "one", adaptertest.Receive(t, fromOne).UUID)
	assert.Equal(t, "two", adaptertest.Receive(t, fromTwo).UUID)
}
