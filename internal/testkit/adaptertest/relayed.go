package adaptertest

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// Enqueue commits msgs to the outbox of st, which takes payloads of any size.
func Enqueue(t *testing.T, db *testdb.DB, st *store.Store, topic string, msgs ...*message.Message) *outbox.Outbox {
	t.Helper()
	largest := 0
	for _, msg := range msgs {
		largest = max(largest, len(msg.Payload))
	}
	box, err := outbox.New(st, outbox.Config{MaxPayloadBytes: largest})
	require.NoError(t, err)
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback()
	require.NoError(t, box.Publisher(tx).Publish(topic, msgs...))
	require.NoError(t, tx.Commit())
	return box
}

// RunRelay runs the real relay until stop is called or the test ends.
func RunRelay(t *testing.T, box *outbox.Outbox, pub message.Publisher, cfg outbox.RelayConfig) (stop func()) {
	t.Helper()
	cfg.MaxBackoff = quiet
	relay, err := outbox.NewRelay(box, pub, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- relay.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, Await(t, ended, "the relay to stop"))
	})
	t.Cleanup(stop)
	return stop
}

// Parked lists the rows that the relay has given up on.
func Parked(t *testing.T, box *outbox.Outbox) []store.Parked {
	t.Helper()
	rows, err := box.Parked(t.Context(), store.Filter{})
	require.NoError(t, err)
	return rows
}

func testTooLargeIsParked(t *testing.T, target Target) {
	db, broker := target.database(t), target.Open(t)
	topic := Topic(t, broker, group)
	huge := Keyed("huge", "stuck")
	huge.Payload = noise(target.TooLargeBytes)
	others := Numbered(20, 20)
	box := Enqueue(t, db, db.Store(store.Config{}), topic, append(message.Messages{huge, Keyed("behind", "stuck")}, others...)...)
	RunRelay(t, box, broker.Publisher(), outbox.RelayConfig{Lease: Patience})

	messages := Subscribe(t, broker, topic, group)
	assert.ElementsMatch(t, others.IDs(), FirstArrivals(t, messages, len(others)))
	testdb.Await(t, "the row is parked", func() bool { return len(Parked(t, box)) > 0 })
	parked := Parked(t, box)
	require.Len(t, parked, 1)
	assert.Equal(t, "huge", parked[0].Key.BizID)

	require.NoError(t, box.Discard(t.Context(), parked[0].ID))
	for Receive(t, messages).UUID != "behind" { //nolint:revive // Others may come again, after the batch that failed.
	}
}

// tripwire calls trip before the publish that takes the count of messages to at.
type tripwire struct {
	message.Publisher

	mu   sync.Mutex
	at   int
	trip func()
}

func (p *tripwire) Publish(topic string, msgs ...*message.Message) error {
	p.mu.Lock()
	if p.at > 0 && p.at <= len(msgs) {
		p.trip()
	}
	p.at -= len(msgs)
	p.mu.Unlock()
	return p.Publisher.Publish(topic, msgs...)
}

// The connection breaks twice: once after the broker has taken a message but
// before its answer arrives, and once before a message leaves.
func testCutMidRelay(t *testing.T, target Target) {
	proxy, url := target.Proxy(t)
	db, direct, proxied := target.database(t), target.Open(t), target.Open(t, via(url))
	topic := Topic(t, direct, group)
	sent := Numbered(60, 1)
	box := Enqueue(t, db, db.Store(store.Config{}), topic, sent...)

	cut, restored := make(chan struct{}), make(chan struct{})
	defer close(restored)
	var pub message.Publisher = &tripwire{Publisher: proxied.Publisher(), at: 15, trip: proxy.DropReplies}
	pub = &tripwire{Publisher: pub, at: 45, trip: func() {
		select {
		case <-restored:
		case <-t.Context().Done():
		}
		proxy.Cut()
		close(cut)
	}}
	RunRelay(t, box, pub, outbox.RelayConfig{})

	breakFor := func() {
		proxy.Cut()
		time.Sleep(quiet) // the length of the outage
		proxy.Restore()
	}
	testdb.Await(t, "an answer is lost", func() bool { return proxy.Dropped() > 0 })
	breakFor()
	select {
	case restored <- struct{}{}:
	case <-time.After(Patience):
		require.FailNow(t, "the relay did not go on after the first cut")
	}
	Await(t, cut, "the second cut")
	breakFor()

	assert.Equal(t, sent.IDs(), FirstArrivals(t, Subscribe(t, direct, topic, group), len(sent)))
	assert.Empty(t, Parked(t, box))
}

// Each order emits two events under one key, and no group reads the first yet.
func testTopicWithoutGroup(t *testing.T, target Target) {
	db, broker := target.database(t), target.Open(t)
	audit, created := testenv.Name("audit"), Topic(t, broker, group)
	st, sent := db.Store(store.Config{}), Numbered(20, 10)
	var box *outbox.Outbox
	for _, msg := range sent {
		Enqueue(t, db, st, audit, msg)
		box = Enqueue(t, db, st, created, msg)
	}
	RunRelay(t, box, broker.Publisher(), outbox.RelayConfig{})

	for _, topic := range []string{created, audit} {
		got := FirstArrivals(t, Subscribe(t, broker, topic, group), len(sent))
		require.ElementsMatch(t, sent.IDs(), got)
		for i, first := range sent[:10] {
			assert.Less(t, slices.Index(got, first.UUID), slices.Index(got, sent[i+10].UUID), "the order of a key on %s", topic)
		}
	}
	assert.Empty(t, Parked(t, box))
}
