package adaptertest

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// runInstalled consumes topic as one process would: with a store, a guard and a router of
// its own. A failing message is tried often, and is never parked for its attempts.
func runInstalled(t *testing.T, db *testdb.DB, sub message.Subscriber, topic string, handle message.NoPublishHandlerFunc) (stop func()) {
	t.Helper()
	guard, err := middleware.NewGuard(db.Store(store.Config{}), middleware.Config{MaxAttempts: 10_000, MaxBackoff: 300 * time.Millisecond})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: Patience}, watermill.NopLogger{})
	require.NoError(t, err)
	guard.Install(router)
	router.AddConsumerHandler("ledger", topic, sub, handle)
	return runRouter(t, router)
}

func awaitWaiting(t *testing.T, db *testdb.DB, n int) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, n, db.Count("waiting_message")) }, Patience, poll)
}

// Key a waits behind its first message, also once another process has taken over. Key b flows.
func testWaitingKeepsOrderThroughATakeover(t *testing.T, target Target) {
	db := target.database(t)
	publisher := target.Open(t)
	topic := Topic(t, publisher, group)
	var (
		healed atomic.Bool
		mu     sync.Mutex
		order  []string
	)
	// failedIn gets the way to end the process that first ran a1.
	failedIn := make(chan func(), 1)
	start := func() {
		broker := target.Open(t, patientClose)
		var stop func()
		end := func() {
			stop()
			require.NoError(t, broker.Close())
		}
		stop = runInstalled(t, db, broker.Subscriber(group), topic, func(msg *message.Message) error {
			if msg.UUID == "a1" && !healed.Load() {
				select {
				case failedIn <- end:
				default:
				}
				return errors.New("the other service is down")
			}
			if msg.Metadata.Get(oncemill.MetadataKey) == "a" {
				mu.Lock()
				order = append(order, msg.UUID)
				mu.Unlock()
			}
			return db.Effect(msg.Context(), msg.UUID)
		})
	}

	start()
	if target.Rebalances {
		// The successor is already running, and has seen that nothing waits.
		start()
	}
	require.NoError(t, publisher.Publisher().Publish(topic, Keyed("a1", "a"), Keyed("a2", "a"), Keyed("b1", "b")))
	awaitWaiting(t, db, 2)
	AwaitEffect(t, db, "b1")

	Await(t, failedIn, "a1 to fail")()
	require.NoError(t, publisher.Publisher().Publish(topic, Keyed("a3", "a"), Keyed("b2", "b")))
	if !target.Rebalances {
		start()
	}
	AwaitEffect(t, db, "b2")
	testdb.Await(t, "a3 waits or is applied", func() bool { return db.Count("waiting_message") >= 3 || len(db.Ledger()) > 2 })
	require.Equal(t, testdb.Once("b1", "b2"), db.Ledger())

	healed.Store(true)
	awaitWaiting(t, db, 0)
	assert.Equal(t, testdb.Once("a1", "a2", "a3", "b1", "b2"), db.Ledger())
	assert.Zero(t, db.Count("dead_letter"))
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, []string{"a1", "a2", "a3"}, slices.Compact(order))
}

// Seen is what a handler saw of a message.
type Seen struct {
	UUID     string
	Payload  []byte
	Metadata message.Metadata
	// Delivery has no Count.
	Delivery oncemill.Delivery
}

// CheckReplay parks the one message that is in topic, and replays it to a new process with
// no relay. The handler must apply it once, and see what it first saw, which is returned.
func CheckReplay(t *testing.T, target Target, topic, group string) Seen {
	t.Helper()
	db := target.database(t)
	seen := make(chan Seen, 1)
	run := func(result error) (stop func()) {
		return runInstalled(t, db, target.Open(t, patientClose).Subscriber(group), topic, func(msg *message.Message) error {
			delivery, _ := oncemill.DeliveryFrom(msg.Context())
			delivery.Count = 0
			select {
			case seen <- Seen{msg.UUID, slices.Clone(msg.Payload), maps.Clone(msg.Metadata), delivery}:
			default:
			}
			return errors.Join(result, db.Effect(msg.Context(), "applied"))
		})
	}

	stop := run(oncemill.Permanent(errors.New("no such customer")))
	testdb.Await(t, "the message is parked", func() bool { return db.Count("dead_letter") == 1 })
	stop()
	first := Await(t, seen, "the first run")

	st := db.Store(store.Config{})
	letters, err := st.DeadLetters(t.Context(), store.Filter{})
	require.NoError(t, err)
	require.Len(t, letters, 1)
	require.NoError(t, st.Replay(t.Context(), letters[0].ID))
	stop = run(nil)
	assert.Equal(t, first, Await(t, seen, "the replay"))
	AwaitEffect(t, db, "applied")
	awaitWaiting(t, db, 0)
	stop()
	assert.Equal(t, testdb.Once("applied"), db.Ledger())
	assert.Zero(t, db.Count("outbox_message"))
	return first
}

func testReplayNeedsNoRelay(t *testing.T, target Target) {
	broker := target.Open(t)
	topic := Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, Keyed("A", "k")))
	assert.Equal(t, topic, CheckReplay(t, target, topic, group).Delivery.Topic)
}
