package rocketmq_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func noAutoCreate(cfg *adapters.Config) { cfg.NoAutoCreate = true }

func TestAnOffsetPastTheEndStartsAtTheOldest(t *testing.T) {
	t.Parallel()
	var log adaptertest.Log
	broker := target(t).Open(t, with("queues", "1"), log.AttachWarnings)
	topic := adaptertest.Topic(t, broker, group)
	kept := publish(t, broker, topic, "kept", 3)
	require.NoError(t, admin(t).Commit(t.Context(), brokerAddr(t), groupName(topic), queue(topic, 0), 10))
	confirmed := publish(t, broker, topic, "confirmed", 4)

	expect(t, adaptertest.Subscribe(t, broker, topic, group), slices.Concat(kept, confirmed))
	awaitCommitted(t, topic, 7)
	assert.True(t, log.Has("reading it again from the oldest"))
}

func TestATopicThatIsMadeAgainIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		again  int
		filter bool
	}{
		"longer":                         {again: 8},
		"as long":                        {again: 5},
		"shorter":                        {again: 3},
		"longer, after none has matched": {again: 8, filter: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			op, topic := sharedOperator(t), testenv.Name("topic")
			var opts []rocketmq.Option
			if c.filter {
				opts = append(opts, rocketmq.WithTags(topic, group, "paid"))
			}
			broker := target(t, opts...).Open(t, with("queues", "1"))
			old := publish(t, broker, topic, "old", 5)
			messages := adaptertest.Subscribe(t, broker, topic, group)
			if !c.filter {
				expect(t, messages, old)
			}
			awaitCommitted(t, topic, 5)

			op.deleteTopic(t, topic)
			op.updateTopic(t, topic, 1, 1, readWrite)
			sent := adaptertest.Numbered(c.again, 1)
			for _, msg := range sent {
				msg.Metadata.Set(rocketmq.MetadataTag, "paid")
			}
			adaptertest.PublishEventually(t, broker, topic, sent...)
			assert.Equal(t, sent.IDs(), adaptertest.FirstArrivals(t, messages, c.again))
			awaitCommitted(t, topic, int64(c.again))
		})
	}
}

func TestATopicThatIsMadeAgainUnderABacklogIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	op := sharedOperator(t)
	broker := target(t).Open(t, with("queues", "1"), func(cfg *adapters.Config) { cfg.MaxInFlight = 4 })
	topic := adaptertest.Topic(t, broker, group)
	publish(t, broker, topic, "old", 20)
	messages := adaptertest.Subscribe(t, broker, topic, group)
	first := adaptertest.Next(t, messages)

	op.deleteTopic(t, topic)
	op.updateTopic(t, topic, 1, 1, readWrite)
	sent := publish(t, broker, topic, "new", 20)
	first.Ack()
	var got []string
	for len(got) < len(sent) {
		if id := adaptertest.Receive(t, messages).UUID; strings.HasPrefix(id, "new") {
			got = append(got, id)
		}
	}
	assert.ElementsMatch(t, sent, got)
}

// A broker that is down leaves the route, so its queues are let go and taken up again.
func TestAQueueThatReturnsWithOtherMessagesIsReadFromItsStart(t *testing.T) {
	t.Parallel()
	var log adaptertest.Log
	op, board, direct := sharedOperator(t), newSwitchboard(t), target(t).Open(t, with("queues", "1"))
	topic := adaptertest.Topic(t, direct, group)
	messages := adaptertest.Subscribe(t, target(t).Open(t, via(board.url), noAutoCreate, log.AttachWarnings), topic, group)
	expect(t, messages, publish(t, direct, topic, "old", 5))
	awaitCommitted(t, topic, 5)

	board.editAnswers(strings.NewReplacer(`"perm":6`, `"perm":0`).Replace)
	log.Await(t, "queues that cannot be read")
	op.deleteTopic(t, topic)
	op.updateTopic(t, topic, 1, 1, readWrite)
	sent := publish(t, direct, topic, "new", 8)
	// As after a power cut, which can spare the offsets and take the newest messages.
	require.NoError(t, op.client.Commit(t.Context(), op.broker, groupName(topic), queue(topic, 0), 5))

	board.editAnswers(func(answer string) string { return answer })
	expect(t, messages, sent)
}

func TestAnOperatorsResetHolds(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) (broker *adapters.Broker, topic string, old []string) {
		t.Helper()
		t.Parallel()
		broker = target(t).Open(t, with("queues", "1"))
		topic = adaptertest.Topic(t, broker, group)
		return broker, topic, publish(t, broker, topic, "old", 3)
	}

	t.Run("to the end, while the group is down", func(t *testing.T) {
		broker, topic, _ := start(t)
		sharedOperator(t).resetOffset(t, topic, toTheEnd)
		messages := adaptertest.Subscribe(t, broker, topic, group)
		expect(t, messages, publish(t, broker, topic, "new", 1))
	})
	t.Run("to one past the end, which the broker allows", func(t *testing.T) {
		broker, topic, _ := start(t)
		op := sharedOperator(t)
		op.call(t, op.broker, 222, fields{
			"topic": topic, "group": groupName(topic), "timestamp": "0", "isForce": "true", "queueId": "0", "offset": "4",
		}, "")
		messages := adaptertest.Subscribe(t, broker, topic, group)
		awaitCommitted(t, topic, 3)
		expect(t, messages, publish(t, broker, topic, "new", 1))
	})
	t.Run("to the start", func(t *testing.T) {
		broker, topic, old := start(t)
		messages := adaptertest.Subscribe(t, broker, topic, group)
		expect(t, messages, old)
		awaitCommitted(t, topic, 3)
		sharedOperator(t).resetOffset(t, topic, toTheStart)
		expect(t, messages, append(old, publish(t, broker, topic, "new", 1)...))
	})
	t.Run("past a message that keeps failing", func(t *testing.T) {
		broker, topic, _ := start(t)
		messages := adaptertest.Subscribe(t, broker, topic, group)
		adaptertest.Next(t, messages).Nack()
		sharedOperator(t).resetOffset(t, topic, toTheEnd)
		publish(t, broker, topic, "new", 1)
		go func() {
			for msg := range messages {
				if msg.UUID == "new0" {
					msg.Ack()
				} else {
					msg.Nack()
				}
			}
		}()
		awaitCommitted(t, topic, 4)
	})
}

// testResetSentToConsumers has the broker reset offsets in the only way that 4.9 knows.
func testResetSentToConsumers(t *testing.T, tg adaptertest.Target, op operator) {
	op.updateBrokerConfig(t, "useServerSideResetOffset=false")
	defer op.updateBrokerConfig(t, "useServerSideResetOffset=true")
	broker := tg.Open(t, with("queues", "2"))
	topic := adaptertest.Topic(t, broker, group)
	sent := publish(t, broker, topic, "old", 4)
	messages := adaptertest.Subscribe(t, broker, topic, group)
	expect(t, messages, sent)
	for id := range 2 {
		eventually(t, "the commit in queue "+strconv.Itoa(id), func() bool {
			offset, err := op.client.Offset(t.Context(), op.broker, groupName(topic), queue(topic, id))
			return err == nil && offset == 2
		})
	}
	op.resetOffset(t, topic, toTheStart)
	expect(t, messages, sent)
}

func TestAGroupThatIsDeletedGoesOn(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t, with("queues", "1"))
	topic := adaptertest.Topic(t, broker, group)
	messages := adaptertest.Subscribe(t, broker, topic, group)
	expect(t, messages, publish(t, broker, topic, "old", 3))
	awaitCommitted(t, topic, 3)

	op := sharedOperator(t)
	op.call(t, op.broker, 207, fields{"groupName": groupName(topic), "cleanOffset": "true"}, "")
	op.deleteTopic(t, "%RETRY%"+groupName(topic))
	expect(t, messages, publish(t, broker, topic, "new", 2))
	awaitCommitted(t, topic, 5)
}
