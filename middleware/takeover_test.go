package middleware_test

// These tests are about a waiting row whose lease runs out while its process is still at work on it.

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

// errSoon sends a message to the table, and brings it back at once.
var errSoon = oncemill.RetryAfter(errHandler, 1100*time.Millisecond)

// takeOver gives every waiting row to another process, for good.
func takeOver(db *testdb.DB) {
	db.MustExec("UPDATE waiting_message SET lease_token = 42, due_at = due_at + 3600000 WHERE id > 0")
}

// onReturn calls before and after around each delivery of a message but its first.
func (s shop) onReturn(before, after func()) {
	first := firstTime()
	s.router.AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if !first(msg.UUID) {
				before()
				defer after()
			}
			return h(msg)
		}
	})
}

func TestARowThatAnotherProcessHasTakenIsNotRun(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s, done, first := newShop(t, db, middleware.Config{}), make(chan struct{}), firstTime()
		s.onReturn(func() { takeOver(db) }, func() { close(done) })
		s.install(func(msg *message.Message) error {
			if first("") {
				return errSoon
			}
			return s.effect(msg)
		})
		s.publish(order("A"))
		<-done
		assert.Empty(t, s.Ledger())
		assert.Equal(t, 1, db.Count("waiting_message WHERE lease_token = 42"))
	})
}

func TestARowThatAnotherProcessHasTakenIsNotParked(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s, done, first := newShop(t, db, middleware.Config{HoldKeys: true}), make(chan struct{}), firstTime()
		s.onReturn(func() {}, func() { close(done) })
		s.install(func(*message.Message) error {
			if first("") {
				return errSoon
			}
			// This happens between the rollback and the parking.
			return oncemill.Permanent(frozenError{sync.OnceFunc(func() { takeOver(db) })})
		})
		s.publish(keyed("A", "A1"))
		<-done
		assert.Empty(t, s.deadLetters(), "the other process may yet apply it")
		assert.Equal(t, 1, db.Count("waiting_message"))
	})
}

// The handler's transaction locks its row, so the lease cannot be renewed during a try.
func TestATryThatOutlastsItsLeaseStillCounts(t *testing.T) {
	t.Parallel()
	db, cfg := testdb.New(t, testdb.Postgres), middleware.Config{Timeout: 11 * time.Second, MaxAttempts: 2}
	var runs atomic.Int32
	one := newShop(t, db, cfg)
	for _, s := range []shop{one, one.next(cfg)} {
		s.install(func(*message.Message) error {
			if runs.Add(1) > 1 {
				<-t.Context().Done()
			}
			return errSoon
		})
	}
	one.publish(order("A"))
	testdb.Await(t, "it is parked", func() bool { return db.Count("dead_letter") == 1 })
	require.Zero(t, db.Count("waiting_message"))
	assert.EqualValues(t, 2, runs.Load())
}
