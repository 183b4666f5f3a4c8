package adaptertest

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// running is how many handlers are under way when a case closes or rebalances.
const running = 20

// Closing returns the context that ends when msg's subscription begins to give it up.
func Closing(msg *message.Message) context.Context {
	return subscription.ArrivalFrom(msg.Context()).Closing
}

// NackOnClosing makes msg a message that is never finished, and that holds up no Close.
func NackOnClosing(msg *message.Message) {
	context.AfterFunc(Closing(msg), func() { msg.Nack() })
}

func patientClose(cfg *adapters.Config) { cfg.CloseTimeout = Patience }

// followers returns one more message for each key of Numbered(n, n).
func followers(n int) message.Messages { return Numbered(2*n, n)[n:] }

// Handlers that are a second from done at router.Close finish, and the next subscriber
// gets only what they had not started.
func testRouterCloseLetsHandlersFinish(t *testing.T, target Target) {
	broker := target.Open(t, patientClose)
	topic := Topic(t, broker, group)
	sent, later := Numbered(running, running), followers(running)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	started, finished := make(chan struct{}, 2*running), make(chan string, 2*running)
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: Patience}, watermill.NopLogger{})
	require.NoError(t, err)
	router.AddConsumerHandler("slow", topic, broker.Subscriber(group), func(msg *message.Message) error {
		started <- struct{}{}
		<-Closing(msg).Done()
		select {
		case <-time.After(time.Second):
			finished <- msg.UUID
		case <-msg.Context().Done():
		}
		return msg.Context().Err()
	})
	stop := runRouter(t, router)
	for range running {
		Await(t, started, "a handler to start")
	}
	require.NoError(t, broker.Publisher().Publish(topic, later...))
	stop()

	var ids []string
	for len(finished) > 0 {
		ids = append(ids, <-finished)
	}
	require.ElementsMatch(t, sent.IDs(), ids)
	// A repeat would come ahead of its key's follower.
	assert.ElementsMatch(t, later.IDs(), FirstArrivals(t, Subscribe(t, target.Open(t), topic, group), running))
}

// A second member joins while handlers run. It neither repeats nor overtakes them, and
// its messages say that it has owned them only since those handlers finished.
func testRebalanceLetsHandlersFinish(t *testing.T, target Target) {
	broker := target.Open(t, patientClose)
	topic := Topic(t, broker, group)
	sent, later := Numbered(running, running), followers(running)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))
	first := Subscribe(t, broker, topic, group)
	held := make([]*message.Message, running)
	rebalancing := make(chan struct{}, 1)
	for i := range held {
		held[i] = Next(t, first)
		defer held[i].Nack() // so that a failure does not hold up Close
		context.AfterFunc(Closing(held[i]), func() { signal(rebalancing) })
	}
	require.NoError(t, broker.Publisher().Publish(topic, later...))

	joiner := target.Open(t, patientClose)
	second := Subscribe(t, joiner, topic, group)
	Await(t, rebalancing, "the rebalance")
	// Longer than a handover of an idle queue may take.
	for range 8 {
		Silent(t, second)
	}
	finishedAt := time.Now()
	for _, msg := range held {
		require.NoError(t, msg.Context().Err())
		msg.Ack()
	}

	moved := 0
	for left := later.IDs(); len(left) > 0; {
		var msg *message.Message
		select {
		case msg = <-first:
		case msg = <-second:
			moved++
			assert.True(t, subscription.ArrivalFrom(msg.Context()).OwnedSince.After(finishedAt))
		case <-time.After(Patience):
			require.FailNow(t, "no message arrived")
		}
		msg.Ack()
		require.NotContains(t, sent.IDs(), msg.UUID, "a finished message came again, as %+v", deliveryOf(t, msg))
		left = slices.DeleteFunc(left, func(id string) bool { return id == msg.UUID })
	}
	require.Positive(t, moved, "nothing moved to the second member")
}

// A member that gets its share back from one that came and went owns it anew.
func testOwnedSinceATakeover(t *testing.T, target Target) {
	broker := target.Open(t)
	topic := Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, Numbered(running, running)...))
	first := Subscribe(t, broker, topic, group)
	FirstArrivals(t, first, running)

	// Each round has a message for every key, until the second member gets one.
	joiner := target.Open(t)
	second := Subscribe(t, joiner, topic, group)
	var moved *message.Message
	for round, deadline := 0, time.Now().Add(Patience); moved == nil; round++ {
		require.True(t, time.Now().Before(deadline), "nothing moved to the second member")
		for _, msg := range Numbered(running, running) {
			msg.UUID += "/" + strconv.Itoa(round)
			require.NoError(t, broker.Publisher().Publish(topic, msg))
		}
		for more := true; more && moved == nil; {
			select {
			case msg := <-first:
				msg.Ack()
			case moved = <-second:
			case <-time.After(quiet):
				more = false
			}
		}
	}

	NackOnClosing(moved)
	lastOwnedByOther := time.Now()
	require.NoError(t, joiner.Close())
	for {
		if msg := Receive(t, first); msg.UUID == moved.UUID {
			assert.True(t, subscription.ArrivalFrom(msg.Context()).OwnedSince.After(lastOwnedByOther))
			return
		}
	}
}

func testOverrunIsCancelled(t *testing.T, target Target) {
	const timeout = time.Second
	broker := target.Open(t, func(cfg *adapters.Config) { cfg.CloseTimeout = timeout })
	topic := Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, Keyed("overruns", "k")))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	messages, err := broker.Subscriber(group).Subscribe(ctx, topic)
	require.NoError(t, err)
	msg := Next(t, messages)

	start := time.Now()
	cancel()
	require.Error(t, Closing(msg).Err())
	Await(t, msg.Context().Done(), "the handler to be cancelled")
	assert.GreaterOrEqual(t, time.Since(start), timeout)
	msg.Nack()
	require.Nil(t, Await(t, messages, "the channel to close"))
	assert.Equal(t, "overruns", Receive(t, Subscribe(t, target.Open(t), topic, group)).UUID)
}

// The greeting comes first, and a message that the broker does not know of can follow it.
func testWayBackIn(t *testing.T, target Target) {
	broker := target.Open(t, patientClose)
	topic := Topic(t, broker, group, "others")
	require.NoError(t, broker.Publisher().Publish(topic, Keyed("real", "k")))
	var greeting, unread subscription.Greeting
	_, err := broker.Subscriber("others").Subscribe(unread.Ask(t.Context()), topic)
	require.NoError(t, err)
	messages, err := broker.Subscriber(group).Subscribe(greeting.Ask(t.Context()), topic)
	require.NoError(t, err)
	sub := greeting.Answered()
	require.NotNil(t, sub)
	assert.Equal(t, []string{topic, group}, []string{sub.Topic, sub.Group})
	assert.Equal(t, []string{"others", group}, sub.Groups())

	require.True(t, greeting.Is(Next(t, messages)))
	fromBroker := Receive(t, messages)
	require.False(t, greeting.Is(fromBroker))
	require.Same(t, sub, subscription.ArrivalFrom(fromBroker.Context()).Subscription)

	release, ok := sub.Hold()
	require.True(t, ok)
	release = sync.OnceFunc(release)
	defer release()
	acked, closed := make(chan bool, 1), make(chan error, 1)
	go func() {
		acked <- sub.Deliver(Keyed("again", "k"), func(ctx context.Context) context.Context { return ctx })
	}()
	msg := Next(t, messages)
	require.Equal(t, "again", msg.UUID)
	go func() { closed <- broker.Close() }()
	Await(t, Closing(msg).Done(), "Close to begin")
	Silent(t, messages)
	require.NoError(t, msg.Context().Err())
	msg.Ack()
	assert.True(t, Await(t, acked, "Deliver"))

	Silent(t, messages)
	require.Empty(t, closed, "Close did not wait for the holder")
	release()
	require.NoError(t, Await(t, closed, "Close"))
	assert.Empty(t, sub.Groups())
}
