package middleware_test

import (
	"bytes"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func orderWith(bizID, payload string) *message.Message {
	msg := order(bizID)
	msg.Payload = []byte(payload)
	return msg
}

func (r *rig) payloadEffect(msg *message.Message) error {
	return r.Effect(msg.Context(), string(msg.Payload))
}

func TestAMismatchIsKeptUnderTheBareMiddleware(t *testing.T) {
	t.Parallel()
	for _, asError := range []bool{false, true} {
		r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{Consumers: map[string]string{"": "deduct"}, ParkMismatches: asError})
		handle := r.guard.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, r.payloadEffect(msg) })
		_, err := handle(orderWith("A", "paid"))
		require.NoError(t, err)
		refund := orderWith("A", "refunded")
		_, err = handle(refund)
		require.Equal(t, asError, errors.Is(err, oncemill.ErrPayloadMismatch) && oncemill.IsPermanent(err), err)
		require.Equal(t, asError, err != nil)
		letters := r.deadLetters()
		require.Len(t, letters, 1)
		require.True(t, refund.Equals(letters[0].Message))
		require.Equal(t, testdb.Once("paid"), r.Ledger())
	}
}

// A Retry outside would run it again, and the record would pass for a duplicate.
func TestAnEarlyCommitIsKeptUnderTheBareMiddleware(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.Postgres), middleware.Config{Consumers: map[string]string{"": "deduct"}})
	_, err := r.guard.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		return nil, testdb.EndTx(msg.Context(), true)
	})(order("A"))
	require.ErrorIs(t, err, oncemill.ErrBrokenTx)
	letters := r.deadLetters()
	require.Len(t, letters, 1)
	require.Equal(t, "committed-early", letters[0].Reason)
}

func TestAHugeErrorIsLoggedInPart(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{MaxAttempts: 2})
	r.serve(func(*message.Message) error { return errors.New(strings.Repeat("x", 1<<20)) }).mustAck(t, order("A"))
	require.Less(t, len(r.logged()), 1<<15)
}

func TestAKeptMismatchIsAppliedAsNewOnlyOnce(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{MaxAttempts: 1, GroupSize: 8})
		first := firstTime()
		f := r.serve(func(msg *message.Message) error {
			if string(msg.Payload) == "refunded" && first("refunded") {
				return errHandler
			}
			return r.payloadEffect(msg)
		})
		sent := r.relayed(1)
		replay := func(how func(*store.Store, int64) error, reason string) *message.Message {
			letters := r.deadLetters()
			require.Len(t, letters, 1)
			require.Equal(t, reason, letters[0].Reason)
			require.NoError(t, how(r.store, letters[0].ID))
			msg := <-sent
			f.mustAck(t, msg)
			return msg
		}
		plain := func(st *store.Store, id int64) error { return st.Replay(t.Context(), id) }
		asNew := func(st *store.Store, id int64) error { return st.ReplayAsNew(t.Context(), id) }
		f.mustAck(t, orderWith("A", "paid"))
		f.mustAck(t, orderWith("A", "refunded"))

		replay(plain, "mismatch")
		replay(asNew, "mismatch") // which fails
		require.ErrorContains(t, asNew(r.store, r.deadLetters()[0].ID), "use a plain replay")
		f.mustAck(t, orderWith("A", "refunded"))
		applied := replay(asNew, "mismatch")
		require.Equal(t, testdb.Once("paid", "refunded"), r.Ledger())

		f.mustAck(t, applied, orderWith("A", "paid"))
		f.mustAck(t, orderWith("A", "refunded")) // only now, or the replay's copy might remove this letter
		replay(asNew, "mismatch")
		require.Equal(t, testdb.Once("paid", "refunded"), r.Ledger())
		require.Empty(t, r.deadLetters())
		require.Equal(t, 2, r.Count("idempotent_record WHERE biz_id = ?", []byte("A")), "a trace of the id shows both")
	})
}

func TestAHandlersErrorCannotPassForAMismatch(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	r.serve(func(*message.Message) error { return oncemill.Permanent(oncemill.ErrPayloadMismatch) }).mustAck(t, order("A"))
	require.Equal(t, "failed", r.deadLetters()[0].Reason)
}

func TestAReplayOnItsWayIsSkippedOnceItsLetterIsDiscarded(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{MaxAttempts: 1, GroupSize: 8})
		first := firstTime()
		f := r.serve(func(msg *message.Message) error {
			if first(string(msg.Payload)) {
				return errHandler
			}
			return r.payloadEffect(msg)
		})
		f.mustAck(t, orderWith("A", "a"), orderWith("B", "first b"))
		f.mustAck(t, orderWith("B", "first b"))
		f.mustAck(t, orderWith("B", "another b"))
		replays := r.replayAll()
		for _, letter := range r.deadLetters() {
			require.NoError(t, r.store.Discard(t.Context(), letter.ID))
		}
		f.mustAck(t, replays...)
		require.Equal(t, testdb.Once("first b"), r.Ledger())
		require.Empty(t, r.deadLetters(), "a discarded letter came back")

		f.mustAck(t, orderWith("A", "a"))
		require.Equal(t, testdb.Once("first b", "a"), r.Ledger(), "the skipped replay left a record")
	})
}

func TestADiscardThatMeetsARunningReplayFindsNothing(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{MaxAttempts: 1})
		first, running, finish := firstTime(), make(chan struct{}), make(chan struct{})
		f := r.serve(func(msg *message.Message) error {
			if first(id(msg)) {
				return errHandler
			}
			close(running)
			<-finish
			return r.effect(msg)
		})
		f.mustAck(t, order("A"))
		letter := r.deadLetters()[0].ID
		acked := f.send(r.replayAll()[0])
		<-running
		discarded := make(chan error, 1)
		go func() { discarded <- r.store.Discard(t.Context(), letter) }()
		testdb.Await(t, "the discard waits", func() bool {
			return db.Count(map[string]string{
				testdb.Postgres: "pg_stat_activity WHERE application_name = current_schema() AND wait_event_type = 'Lock'",
				testdb.MySQL:    "information_schema.processlist WHERE db = DATABASE() AND info LIKE 'DELETE%'",
			}[db.Kind]) > 0
		})
		close(finish)
		require.ErrorIs(t, <-discarded, store.ErrNotFound)
		require.True(t, <-acked)
		require.Equal(t, testdb.Once("A"), r.Ledger())
	}, testdb.Postgres, testdb.MySQL)
}

func TestALetterWithNoKeyIsReplayedOnlyWhenConfirmed(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	f := r.serve(r.payloadEffect)
	f.mustAck(t, message.NewMessage("", []byte("tea")))
	letter := r.deadLetters()[0]
	require.Equal(t, "no-key", letter.Reason)
	require.ErrorContains(t, r.store.Replay(t.Context(), letter.ID), "its effect happens twice")
	require.Zero(t, r.Count("outbox_message"))
	require.False(t, r.deadLetters()[0].Replaying)

	replay := r.replayAll()[0]
	f.mustAck(t, replay, replay)
	require.Equal(t, testdb.Once("tea"), r.Ledger())
}

func TestARepeatsFailureDoesNotHideAnEarlyCommit(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		var failing atomic.Bool
		r := newRig(t, db, middleware.Config{MaxAttempts: 1})
		f := r.serve(func(msg *message.Message) error {
			if failing.Load() {
				return errHandler
			}
			return testdb.EndTx(msg.Context(), true)
		})
		f.mustAck(t, order("A"))
		r.MustExec("DELETE FROM idempotent_record")
		failing.Store(true)
		f.mustAck(t, order("A"))
		require.Equal(t, "committed-early", r.deadLetters()[0].Reason)
		f.mustAck(t, r.replayAll()...)
		require.Equal(t, "failed", r.deadLetters()[0].Reason, "a person has dealt with the early commit")
	}, testdb.Postgres, testdb.MySQL) // SQLite refuses a handler's commit
}

func TestAMessageTooLargeForOneStatementIsKeptWhole(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, db *testdb.DB, msg *message.Message) {
		r := newRig(t, db, middleware.Config{})
		f := r.serve(func(*message.Message) error { return oncemill.Permanent(errHandler) })
		f.mustAck(t, msg, msg)
		letters := r.deadLetters()
		require.Len(t, letters, 1)
		assert.True(t, msg.Equals(letters[0].Message))
		assert.Equal(t, 2, letters[0].Attempts)
		assert.NotZero(t, r.Count("dead_letter_part"))
		require.ErrorContains(t, r.store.Replay(t.Context(), letters[0].ID), "more than the database takes")
		require.NoError(t, r.store.Discard(t.Context(), letters[0].ID))
		assert.Zero(t, r.Count("dead_letter_part"))
	}
	t.Run("mariadb", func(t *testing.T) {
		t.Run("payload", func(t *testing.T) {
			check(t, testdb.New(t, testdb.MySQL), orderWith("A", strings.Repeat("0123456789abcde\xff", 1<<20)))
		})
		t.Run("escaped", func(t *testing.T) {
			db := testdb.Open(t, testdb.WithOption(t, testdb.URL(t, testdb.MySQL), "interpolateParams", "true"))
			check(t, db, orderWith("A", string(bytes.Repeat([]byte{0}, 15<<20))))
		})
		t.Run("metadata", func(t *testing.T) {
			msg := order("A")
			msg.UUID, msg.Metadata["note"] = strings.Repeat("u", 300<<10), strings.Repeat("\x01", 3<<20)
			check(t, testdb.New(t, testdb.MySQL), msg)
		})
	})
}
