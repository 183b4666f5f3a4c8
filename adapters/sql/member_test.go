package sql_test

import (
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	at "github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// patientClose lets a test hold a message through a rebalance.
func patientClose(cfg *adapters.Config) { cfg.CloseTimeout = at.Patience }

func TestMembersSplitTheKeys(t *testing.T) {
	const keys = 50
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		one, two := at.Subscribe(t, broker, topic, group), at.Subscribe(t, d.Open(t), topic, group)
		d.awaitHolders(t, 2)
		sent := at.Numbered(4*keys, keys)
		require.NoError(t, broker.Publisher().Publish(topic, sent...))

		got := map[<-chan *message.Message]int{}
		owner := map[string]<-chan *message.Message{}
		var ids []string
		for range sent {
			var msg *message.Message
			from := one
			select {
			case msg = <-one:
			case msg = <-two:
				from = two
			case <-time.After(at.Patience):
				require.FailNow(t, "messages are missing")
			}
			key := msg.Metadata.Get("key")
			require.True(t, owner[key] == nil || owner[key] == from, "%s went to both members", key)
			owner[key], ids = from, append(ids, msg.UUID)
			got[from]++
			msg.Ack()
		}
		assert.ElementsMatch(t, sent.IDs(), ids)
		assert.Greater(t, min(got[one], got[two]), len(sent)/4)
	})
}

func TestAJoinerWaitsForTheHandlerOfItsKey(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t, patientClose)
		topic := at.Topic(t, broker, group)
		publish(t, broker, topic, "slow", "next")
		first := at.Subscribe(t, broker, topic, group)
		slow := at.Next(t, first)

		second := at.Subscribe(t, d.Open(t), topic, group)
		at.Await(t, at.Closing(slow).Done(), "the rebalance")
		at.Silent(t, second)
		d.awaitHolders(t, 1)
		slow.Ack()

		select {
		case msg := <-first:
			assert.Equal(t, "next", msg.UUID)
			msg.Ack()
		case msg := <-second:
			assert.Equal(t, "next", msg.UUID)
			msg.Ack()
		case <-time.After(at.Patience):
			require.FailNow(t, "the group did not settle")
		}
	}, testenv.Postgres, testenv.MySQL)
}

func TestAFrozenMemberIsReplacedAndFenced(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t, patientClose)
		topic := at.Topic(t, broker, group)
		publish(t, broker, topic, "held")
		proxy, url := d.Proxy(t)
		frozen := d.Open(t, option("lease", "2s"), patientClose, func(cfg *adapters.Config) { cfg.URL = url })
		stale := at.Next(t, at.Subscribe(t, frozen, topic, group))

		proxy.Stall()
		again := at.Next(t, at.Subscribe(t, broker, topic, group))
		assert.Equal(t, "held", again.UUID)
		at.Await(t, at.Closing(stale).Done(), "the frozen member to give up its message")

		stale.Ack()
		proxy.Restore()
		require.NoError(t, frozen.Close())
		d.awaitCount(t, 0, "SELECT MAX(offset_acked) FROM oncemill_group_slot")
		again.Ack()
		d.awaitCommitted(t, 1)
	})
}

func TestOffsetsStopAtTheFirstUnackedMessage(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		broker := d.Open(t)
		topic := at.Topic(t, broker, group)
		require.NoError(t, broker.Publisher().Publish(topic, at.Numbered(50, 50)...))
		messages := at.Subscribe(t, broker, topic, group)
		var slow *message.Message
		for range 50 {
			if msg := at.Next(t, messages); msg.UUID == "5" {
				slow = msg
			} else {
				msg.Ack()
			}
		}
		d.awaitCommitted(t, 5)
		at.Silent(t, messages)
		d.awaitCommitted(t, 5)
		slow.Ack()
		d.awaitCommitted(t, 50)
	})
}

func TestProcessesMayDeclareAtOnce(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		var running sync.WaitGroup
		for range 6 {
			broker := d.Open(t)
			running.Go(func() { assert.NoError(t, broker.Declare(t.Context(), "orders", "a", "b")) })
		}
		running.Wait()
		d.awaitCount(t, 32, "SELECT COUNT(*) FROM oncemill_group_slot")
	})
}
