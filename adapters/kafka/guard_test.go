package kafka_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// submitted is one submission of an order: its UUID is new each time.
func submitted(bizID string) *message.Message {
	msg := message.NewMessage(testenv.Name("uuid"), []byte(bizID))
	msg.Metadata.Set(oncemill.MetadataBizID, bizID)
	return msg
}

func TestGuardBehindEitherSubscriber(t *testing.T) {
	t.Parallel()
	for name, subscriber := range map[string]func(*testing.T, adaptertest.Target, string) message.Subscriber{
		"Ours": func(t *testing.T, target adaptertest.Target, group string) message.Subscriber {
			return target.Open(t).Subscriber(group)
		},
		"Stock": func(t *testing.T, target adaptertest.Target, group string) message.Subscriber {
			return stockSubscriber(t, target, group)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target, db := sharedTarget(t), testdb.New(t, testdb.Postgres)
			broker, group := target.Open(t, onePartition), testenv.Name("group")
			topic := adaptertest.Topic(t, broker)
			require.NoError(t, broker.Publisher().Publish(topic, submitted("A"), submitted("A"), submitted("B")))

			// The first attempt writes and then fails: it must leave neither its row nor its record.
			var attempts atomic.Int32
			stop := adaptertest.RunGuarded(t, db, subscriber(t, target, group), topic, func(*message.Message) error {
				if attempts.Add(1) == 1 {
					return errors.New("not yet")
				}
				return nil
			})
			awaitCommitted(t, target, topic, group, 3)
			assert.Equal(t, testdb.Once("A", "B"), db.Ledger())
			stop()

			// A new group replays the topic, as after a reset of the offsets.
			require.NoError(t, stockPublisher(t, target).Publish(topic, submitted("B"), submitted("C")))
			adaptertest.RunGuarded(t, db, subscriber(t, target, group+"-again"), topic, nil)
			awaitCommitted(t, target, topic, group+"-again", 5)
			assert.Equal(t, testdb.Once("A", "B", "C"), db.Ledger())
		})
	}
}

// The group must settle after each change while the two messages are still stuck.
func TestGroupSettlesPastSlowAndNackingHandlers(t *testing.T) {
	t.Parallel()
	target, db := sharedTarget(t), testdb.New(t, testdb.Postgres)
	broker, group := target.Open(t, option("partitions", "4")), testenv.Name("group")
	topic := adaptertest.Topic(t, broker)
	sent := adaptertest.Numbered(40, 40)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	slow, nacking := newGate(), newGate()
	handle := func(msg *message.Message) error {
		switch msg.UUID {
		case "0":
			slow.reach()
			select {
			case <-slow.opened:
			case <-adaptertest.Closing(msg).Done():
				return errors.New("given up")
			}
		case "1":
			nacking.reach()
			select {
			case <-nacking.opened:
			default:
				return errors.New("not yet")
			}
		}
		return msg.Context().Err()
	}
	adaptertest.RunGuarded(t, db, broker.Subscriber(group), topic, handle)
	adaptertest.Await(t, slow.reached, "the slow handler")
	adaptertest.Await(t, nacking.reached, "a nack")

	leave := adaptertest.RunGuarded(t, db, target.Open(t).Subscriber(group), topic, handle)
	awaitMembers(t, target, group, 2)
	leave()
	awaitMembers(t, target, group, 1)

	slow.open()
	nacking.open()
	awaitCommitted(t, target, topic, group, 40)
	assert.Equal(t, testdb.Once(sent.IDs()...), db.Ledger())
}

// The message is within the adapter's limit, so it is the broker that refuses it.
func TestRelayParksWhatTheBrokerRefuses(t *testing.T) {
	t.Parallel()
	target, db := sharedTarget(t), testdb.New(t, testdb.Postgres)
	broker, topic := target.Open(t), topicWith(t, target, "max.message.bytes", "10000")
	others := adaptertest.Numbered(20, 20)
	box := adaptertest.Enqueue(t, db, db.Store(store.Config{}), topic, append(message.Messages{sized("huge", "bad", 20_000)}, others...)...)
	adaptertest.RunRelay(t, box, broker.Publisher(), outbox.RelayConfig{})

	assert.ElementsMatch(t, others.IDs(), adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, testenv.Name("group")), 20))
	testdb.Await(t, "the row is parked", func() bool { return len(adaptertest.Parked(t, box)) > 0 })
	parked := adaptertest.Parked(t, box)
	require.Len(t, parked, 1)
	assert.Equal(t, "huge", parked[0].Key.BizID)
}
