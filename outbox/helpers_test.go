package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func init() {
	testdb.AlsoOnPgx()
	testdb.AlsoOnMariaDB()
}

// sink is a publisher that records what it is given, unless its fault says no.
type sink struct {
	fault func(topic string, msg *message.Message) error

	mu  sync.Mutex
	got []*message.Message
}

func (s *sink) Publish(topic string, msgs ...*message.Message) error {
	for _, msg := range msgs {
		if s.fault != nil {
			if err := s.fault(topic, msg); err != nil {
				return err
			}
		}
		s.mu.Lock()
		s.got = append(s.got, msg.Copy())
		s.mu.Unlock()
	}
	return nil
}

func (*sink) Close() error { return nil }

// firsts returns each message's first arrival.
func (s *sink) firsts() []*message.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(s.got), func(msg *message.Message) bool {
		repeat := seen[msg.UUID]
		seen[msg.UUID] = true
		return repeat
	})
}

func (s *sink) ids() []string {
	ids := []string{}
	for _, msg := range s.firsts() {
		ids = append(ids, msg.UUID)
	}
	return ids
}

func (s *sink) await(t *testing.T, n int) {
	t.Helper()
	testdb.Await(t, fmt.Sprint(n, " messages arrive"), func() bool { return len(s.firsts()) >= n })
}

type rig struct {
	*testdb.DB
	t   *testing.T
	st  *store.Store
	box *outbox.Outbox
}

func newRig(t *testing.T, db *testdb.DB) rig {
	t.Helper()
	st := db.Store(store.Config{})
	box, err := outbox.New(st, outbox.Config{})
	require.NoError(t, err)
	return rig{db, t, st, box}
}

func eachRig(t *testing.T, test func(*testing.T, rig), kinds ...string) {
	t.Helper()
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) { test(t, newRig(t, db)) }, kinds...)
}

func keyed(id, key string) *message.Message {
	msg := message.NewMessage(id, []byte(id))
	msg.Metadata.Set("key", key)
	return msg
}

// open adds messages in a transaction that it leaves open.
func (r rig) open(topic string, msgs ...*message.Message) *sql.Tx {
	r.t.Helper()
	tx, err := r.BeginTx(r.t.Context(), nil)
	require.NoError(r.t, err)
	require.NoError(r.t, r.box.Publisher(tx).Publish(topic, msgs...))
	return tx
}

func (r rig) add(topic string, msgs ...*message.Message) {
	r.t.Helper()
	require.NoError(r.t, r.open(topic, msgs...).Commit())
}

// relay runs a relay until stop is called or the test ends.
func (r rig) relay(pub message.Publisher, cfg outbox.RelayConfig) (stop func()) {
	r.t.Helper()
	if cfg.PollInterval == 0 {
		cfg.PollInterval = 30 * time.Millisecond
	}
	if cfg.MaxBackoff == 0 {
		cfg.MaxBackoff = 30 * time.Millisecond
	}
	relay, err := outbox.NewRelay(r.box, pub, cfg)
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- relay.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(r.t, <-done)
	})
	r.t.Cleanup(stop)
	return stop
}

func (r rig) awaitRows(where string, n int) {
	r.t.Helper()
	testdb.Await(r.t, fmt.Sprint(n, " rows have ", where), func() bool { return r.Count("outbox_message WHERE "+where) == n })
}

func (r rig) awaitEmpty() { r.awaitRows("1 = 1", 0) }

func (r rig) parked() []store.Parked {
	r.t.Helper()
	list, err := r.box.Parked(r.t.Context(), store.Filter{})
	require.NoError(r.t, err)
	return list
}
