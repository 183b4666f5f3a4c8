package adaptertest

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func (tg Target) database(t *testing.T) *testdb.DB {
	return testdb.New(t, cmp.Or(tg.Database, testdb.Postgres))
}

// RunGuarded consumes topic behind the real guard, until stop is called or the
// test ends. Each message's bizId, or else its UUID, goes into the ledger, and
// then, in the same transaction, after runs. An error from it is a nack.
func RunGuarded(t *testing.T, db *testdb.DB, sub message.Subscriber, topic string, after message.NoPublishHandlerFunc) (stop func()) {
	t.Helper()
	return runGuarded(t, db, db.Store(store.Config{}), sub, topic, after)
}

func runGuarded(t *testing.T, db *testdb.DB, st *store.Store, sub message.Subscriber, topic string, after message.NoPublishHandlerFunc) (stop func()) {
	t.Helper()
	guard, err := middleware.NewGuard(st, middleware.Config{})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: Patience}, watermill.NopLogger{})
	require.NoError(t, err)
	router.AddMiddleware(guard.Middleware)
	router.AddConsumerHandler("ledger", topic, sub, func(msg *message.Message) error {
		if err := db.Effect(msg.Context(), cmp.Or(msg.Metadata.Get(oncemill.MetadataBizID), msg.UUID)); err != nil || after == nil {
			return err
		}
		return after(msg)
	})
	return runRouter(t, router)
}

// AwaitEffect waits until the ledger has the entry.
func AwaitEffect(t *testing.T, db *testdb.DB, entry string) {
	t.Helper()
	testdb.Await(t, entry+" is applied", func() bool { return db.Ledger()[entry] > 0 })
}

// A, A, B on one key: two effects, and the group's position passes B.
func testRepeatIsAbsorbed(t *testing.T, target Target) {
	db, broker := target.database(t), target.Open(t, patientClose)
	topic := Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, Keyed("A", "k"), Keyed("A", "k"), Keyed("B", "k")))

	// The sign that B is acked is that the next message of its key has started.
	require.NoError(t, broker.Publisher().Publish(topic, Keyed("next", "k")))
	reached := make(chan struct{}, 1)
	stop := RunGuarded(t, db, broker.Subscriber(group), topic, func(msg *message.Message) error {
		if msg.UUID == "next" {
			signal(reached)
			<-Closing(msg).Done()
			return errors.New("not finished")
		}
		return nil
	})
	Await(t, reached, "the message after B")
	stop()
	require.NoError(t, broker.Close())

	assert.Equal(t, testdb.Once("A", "B"), db.Ledger())
	assert.Equal(t, "next", Receive(t, Subscribe(t, target.Open(t), topic, group)).UUID)
}

func testMemberJoinsAndLeaves(t *testing.T, target Target) {
	db, broker := target.database(t), target.Open(t)
	topic := Topic(t, broker, group)
	nacked, slowed, shared, release := make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{})
	var released atomic.Bool
	handle := func(msg *message.Message) error {
		switch {
		case msg.UUID == "nacking" && !released.Load():
			signal(nacked)
			return errors.New("not yet")
		case msg.UUID == "slow":
			signal(slowed)
			select {
			case <-release:
			case <-Closing(msg).Done():
				return errors.New("given up")
			}
		}
		return msg.Context().Err()
	}
	sent := Numbered(60, 20)

	// Both members use one store: in SQLite the slow handler would hold up a second's start.
	st := db.Store(store.Config{})
	runGuarded(t, db, st, broker.Subscriber(group), topic, handle)
	require.NoError(t, broker.Publisher().Publish(topic, Keyed("nacking", "nacking")))
	Await(t, nacked, "a nack")
	require.NoError(t, broker.Publisher().Publish(topic, append(slices.Clone(sent[:20]), Keyed("slow", "slow"))...))
	Await(t, slowed, "the slow handler")

	joiner := target.Open(t)
	sub := joiner.Subscriber(group)
	if target.Database == testdb.SQLite {
		// The slow handler has SQLite's one write lock, so the joiner gets no further than a delivery.
		var err error
		sub, err = message.MessageTransformSubscriberDecorator(func(*message.Message) { signal(shared) })(sub)
		require.NoError(t, err)
	}
	leave := runGuarded(t, db, st, sub, topic, func(msg *message.Message) error {
		signal(shared)
		return handle(msg)
	})
	require.NoError(t, broker.Publisher().Publish(topic, sent[20:40]...))
	extra := publishUntil(t, broker, topic, shared, "the new member to get a message")
	leave()
	require.NoError(t, joiner.Close())

	require.NoError(t, broker.Publisher().Publish(topic, sent[40:]...))
	released.Store(true)
	close(release)
	want := testdb.Once(slices.Concat(sent.IDs(), extra, []string{"nacking", "slow"})...)
	testdb.Await(t, "every message is applied", func() bool { return len(db.Ledger()) == len(want) })
	assert.Equal(t, want, db.Ledger())
}

// publishUntil publishes messages, each with a new ordering key, until something has
// happened, and returns their UUIDs. A member that joins needs them, because the
// others may have taken every earlier message by the time it is given its share.
func publishUntil(t *testing.T, broker *adapters.Broker, topic string, happened <-chan struct{}, what string) (ids []string) {
	t.Helper()
	for deadline := time.After(Patience); ; {
		select {
		case <-happened:
			return ids
		case <-deadline:
			require.FailNow(t, "timed out waiting for "+what)
		case <-time.After(quiet):
			id := "extra-" + strconv.Itoa(len(ids))
			require.NoError(t, broker.Publisher().Publish(topic, Keyed(id, id)))
			ids = append(ids, id)
		}
	}
}

// signal notes on a channel of capacity 1 that something has happened.
func signal(happened chan<- struct{}) {
	select {
	case happened <- struct{}{}:
	default:
	}
}
