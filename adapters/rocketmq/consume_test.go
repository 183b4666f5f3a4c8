package rocketmq_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestTagFilter(t *testing.T) {
	t.Parallel()
	topic := testenv.Name("topic")
	broker := target(t, rocketmq.WithTags(topic, group, "paid", "Aa")).Open(t, with("queues", "1"))
	var sent message.Messages
	// "BB" has the hash of "Aa", so the broker lets it through.
	for _, tag := range []string{"new", "paid", "", "BB", "Aa", "new", "new"} {
		sent = append(sent, adaptertest.Keyed("tag "+tag, "k"))
		sent[len(sent)-1].Metadata.Set(rocketmq.MetadataTag, tag)
	}
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	messages := adaptertest.Subscribe(t, broker, topic, group)
	assert.Equal(t, "tag paid", adaptertest.Receive(t, messages).UUID)
	last := adaptertest.Next(t, messages)
	assert.Equal(t, "tag Aa", last.UUID)
	awaitCommitted(t, topic, 4)
	last.Ack()
	awaitCommitted(t, topic, int64(len(sent)))

	unfiltered := adaptertest.Subscribe(t, broker, topic, "others")
	for _, want := range sent {
		assert.Equal(t, want.UUID, adaptertest.Receive(t, unfiltered).UUID)
	}
}

func TestOrderedModeNeverCommitsPastAFailure(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t, with("queues", "1"))
	topic := adaptertest.Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Numbered(10, 10)...))

	messages := adaptertest.Subscribe(t, broker, topic, group)
	for acked, nacked := 0, 0; acked < 9 || nacked < 20; {
		if msg := adaptertest.Next(t, messages); msg.UUID == "3" {
			msg.Nack()
			nacked++
		} else {
			msg.Ack()
			acked++
		}
	}
	require.NoError(t, broker.Close())
	assert.EqualValues(t, 3, committed(t, topic))

	assert.Equal(t, "3", adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, target(t).Open(t), topic, group), 7)[0])
	awaitCommitted(t, topic, 10)
}

// Members in one process share an address and a process id, as containers may.
func TestEachQueueHasOneOwner(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t)
	topic := adaptertest.Topic(t, broker, group)
	one, two := adaptertest.Subscribe(t, broker, topic, group), adaptertest.Subscribe(t, target(t).Open(t), topic, group)
	members, err := admin(t).Members(t.Context(), brokerAddr(t), groupName(topic))
	require.NoError(t, err)
	require.Len(t, members, 2)

	// The group has settled when a whole round arrives once, from two queues at each member.
	rounds := 0
	eventually(t, "the group to settle", func() bool {
		rounds++
		round := make(message.Messages, 40)
		for i := range round {
			round[i] = message.NewMessage(strconv.Itoa(rounds)+"-"+strconv.Itoa(i), nil)
		}
		require.NoError(t, broker.Publisher().Publish(topic, round...))
		owned := [2]map[string]bool{{}, {}}
		arrivals := map[string]int{}
		for quiet := false; !quiet; {
			wait := adaptertest.Patience
			if !slices.ContainsFunc(round, func(m *message.Message) bool { return arrivals[m.UUID] == 0 }) {
				wait = 300 * time.Millisecond
			}
			var msg *message.Message
			member := 0
			select {
			case msg = <-one:
			case msg = <-two:
				member = 1
			case <-time.After(wait):
				require.NotEqual(t, adaptertest.Patience, wait, "a queue has no owner")
				quiet = true
				continue
			}
			owned[member][delivery(t, msg).Partition] = true
			arrivals[msg.UUID]++
			msg.Ack()
		}
		return len(owned[0]) == 2 && len(owned[1]) == 2 && slices.Max(slices.Collect(maps.Values(arrivals))) == 1
	})
}

func TestFiftyStartsAndClosesUnderLoad(t *testing.T) {
	t.Parallel()
	const rounds, perRound = 50, 100
	tg := target(t)
	topic := adaptertest.Topic(t, tg.Open(t), group)
	sent := adaptertest.Numbered(rounds*perRound, 500)
	var mu sync.Mutex
	seen := map[string]bool{}
	consume := func(broker *adapters.Broker) (busy, ended chan struct{}) {
		messages := adaptertest.Subscribe(t, broker, topic, group)
		busy, ended = make(chan struct{}), make(chan struct{})
		go func() {
			defer close(ended)
			started := sync.OnceFunc(func() { close(busy) })
			for msg := range messages {
				mu.Lock()
				seen[msg.UUID] = true
				mu.Unlock()
				msg.Ack()
				started()
			}
		}()
		return busy, ended
	}

	for batch := range slices.Chunk(sent, perRound) {
		broker := tg.Open(t)
		require.NoError(t, broker.Publisher().Publish(topic, batch...))
		// The close finds a send under way as well as deliveries.
		var publishing sync.WaitGroup
		publishing.Go(func() {
			for broker.Publisher().Publish(topic, batch[0]) == nil { //nolint:revive // The call is the work.
			}
		})
		busy, ended := consume(broker)
		adaptertest.Await(t, busy, "a first message")
		require.NoError(t, broker.Close())
		adaptertest.Await(t, ended, "the channel to close")
		publishing.Wait()
	}
	consume(tg.Open(t))
	eventually(t, "every message", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(seen) == len(sent)
	})
}

// The lock outlives its owner by a minute, and is renewed here for as long as the
// test runs, so a reader that waited for it would never start.
func TestADeadOwnersLockIsNotWaitedOut(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t, with("queues", "2"))
	topic := adaptertest.Topic(t, broker, group)
	client, addr := admin(t), brokerAddr(t)
	lock := func(ctx context.Context) ([]remoting.Queue, error) {
		return client.Lock(ctx, addr, remoting.Member{ID: "dead", Group: groupName(topic)}, queue(topic, 0), queue(topic, 1))
	}
	held, err := lock(t.Context())
	require.NoError(t, err)
	require.Len(t, held, 2)
	go func() {
		for backoff.Sleep(t.Context(), time.Second) {
			_, _ = lock(t.Context())
		}
	}()

	one, two := adaptertest.Subscribe(t, broker, topic, group), adaptertest.Subscribe(t, broker, topic, group)
	require.NoError(t, broker.Publisher().Publish(topic, message.NewMessage("a", nil), message.NewMessage("b", nil)))
	adaptertest.Next(t, one).Nack()
	adaptertest.Next(t, two).Nack()
	go drain(one)
	go drain(two)
}

func drain(messages <-chan *message.Message) {
	for msg := range messages {
		msg.Ack()
	}
}

func TestAKilledConsumersMessageComesBack(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t, with("queues", "1"))
	topic := adaptertest.Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Numbered(51, 51)...))
	_, kill := startChild(t, "consumer", target(t).URL, topic)
	awaitCommitted(t, topic, 5)
	kill()

	messages := adaptertest.Subscribe(t, broker, topic, group)
	assert.Equal(t, adaptertest.Numbered(51, 51)[5:].IDs(), adaptertest.FirstArrivals(t, messages, 46))
	awaitCommitted(t, topic, 51)
}

func TestASurvivorTakesOverFromAKilledConsumer(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t, with("queues", "2"))
	topic := adaptertest.Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Numbered(51, 51)...))
	_, kill := startChild(t, "consumer", target(t).URL, topic)
	messages := adaptertest.Subscribe(t, broker, topic, group)
	sent := make(message.Messages, 2) // one for each queue
	send := func(round string) {
		for i := range sent {
			sent[i] = message.NewMessage(round+strconv.Itoa(i), nil)
		}
		require.NoError(t, broker.Publisher().Publish(topic, sent...))
	}
	seen := map[string]bool{}
	receiveUntil := func(done func() bool) {
		for !done() {
			seen[adaptertest.Receive(t, messages).UUID] = true
		}
	}
	send("shared-")
	receiveUntil(func() bool { return seen["shared-0"] || seen["shared-1"] })

	kill()
	killed := time.Now()
	send("alone-")
	receiveUntil(func() bool {
		return seen["5"] && seen["shared-0"] && seen["shared-1"] && seen["alone-0"] && seen["alone-1"]
	})
	t.Logf("took over in %s", time.Since(killed))
}

func TestAPullThatTheBrokerOverlooksIsMadeAgain(t *testing.T) {
	t.Parallel()
	board := newSwitchboard(t)
	// With this timeout, nothing else would end the pull within the test's patience.
	broker := target(t).Open(t, via(board.url), with("queues", "1"), func(cfg *adapters.Config) { cfg.ConnectTimeout = time.Hour })
	topic := adaptertest.Topic(t, broker, group)
	direct := target(t).Open(t)
	var overlooked atomic.Bool
	board.inject(func(req *remoting.Command) int {
		if req.Code == requestEndOffset { // under ACL 2.0 it needs Get, which a consumer may lack
			return remoting.CodeNoPermission
		}
		if req.Code == requestPull && req.Fields["topic"] == topic && req.Fields["suspendTimeoutMillis"] != "0" && !overlooked.Swap(true) {
			assert.NoError(t, direct.Publisher().Publish(topic, adaptertest.Keyed("a", "k")))
			return swallow
		}
		return 0
	})
	assert.Equal(t, "a", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, group)).UUID)
	assert.True(t, overlooked.Load())
}
