package middleware_test

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

// replayAll returns the replays of all dead letters, as the relay sends them.
func (r *rig) replayAll() (replays []*message.Message) {
	letters := r.deadLetters()
	sent := r.relayed(len(letters))
	for _, letter := range letters {
		replay := r.store.Replay
		if strings.HasPrefix(letter.Key.BizID, "unidentified-") {
			replay = r.store.ReplayAsNew
		}
		require.NoError(r.t, replay(r.t.Context(), letter.ID))
		replays = append(replays, <-sent)
	}
	return replays
}

func TestRepeatsParkedWithoutTheirKeyAreStillAppliedOnce(t *testing.T) {
	var mended atomic.Bool
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{MaxAttempts: 1, ID: func(msg *message.Message) (string, error) {
		if id(msg) == "A" && !mended.Load() {
			return "", errHandler
		}
		return id(msg), nil
	}})
	f := r.serve(r.effect)
	soon, later := order("T"), order("T")
	soon.Metadata.Set(oncemill.MetadataExecuteTime, "soon")
	later.Metadata.Set(oncemill.MetadataExecuteTime, "later")
	f.mustAck(t, order("A"), order("A"), soon, soon, later)
	mended.Store(true)
	f.mustAck(t, append(r.replayAll(), order("A"))...)
	require.Equal(t, map[string]int{"A": 1, "T": 2}, r.Ledger())
	require.Empty(t, r.deadLetters())
}

// An added bizId would pass into the handler's copies, and make them one.
func TestAHandlerGetsAReplayAsItFirstCame(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{MaxAttempts: 1})
	seen := make(chan message.Metadata, 2)
	f := r.serve(func(msg *message.Message) error { seen <- msg.Metadata; return errHandler })
	f.mustAck(t, message.NewMessage("u", []byte(`{"bizId":"A"}`)))
	f.mustAck(t, r.replayAll()...)
	first, again := <-seen, <-seen
	require.Equal(t, first, again)
}

func TestAStandInHidesNoKeyFromAMendedExtractor(t *testing.T) {
	for _, header := range []string{oncemill.MetadataBizID, oncemill.MetadataKey} {
		t.Run(header, func(t *testing.T) {
			var mended atomic.Bool
			r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{MaxAttempts: 1, ID: func(msg *message.Message) (string, error) {
				if !mended.Load() {
					return "", errHandler
				}
				return cmp.Or(msg.Metadata[header], string(msg.Payload)), nil
			}})
			f := r.serve(func(msg *message.Message) error { return r.Effect(msg.Context(), "A") })
			msg := message.NewMessage("u", []byte("A"))
			f.mustAck(t, msg, msg)
			mended.Store(true)
			f.mustAck(t, append(r.replayAll(), msg)...)
			require.Equal(t, testdb.Once("A"), r.Ledger())
		})
	}
}

func TestAnotherDatabasesReplayIsSkipped(t *testing.T) {
	parker := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	parker.serve(func(*message.Message) error { return oncemill.Permanent(errHandler) }).mustAck(t, order("A"))

	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{ID: middleware.FromUUID()})
	f := r.serve(r.effect)
	f.mustAck(t, order("A"))
	f.mustAck(t, parker.replayAll()...)
	require.Equal(t, testdb.Once("A"), r.Ledger())
}

func TestACorrectedMessageThatFailsTooIsKept(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{MaxAttempts: 1})
	var mended atomic.Bool
	f := r.serve(func(msg *message.Message) error {
		if !mended.Load() {
			return errHandler
		}
		return r.effect(msg)
	})
	corrected := order("A")
	corrected.Payload = []byte("corrected")
	f.mustAck(t, order("A"), order("A"))
	f.mustAck(t, corrected)
	require.Len(t, r.deadLetters(), 2)
	mended.Store(true)
	for _, replay := range r.replayAll() {
		f.mustAck(t, replay)
	}
	require.Equal(t, testdb.Once("A"), r.Ledger())
	left := r.deadLetters()
	require.Len(t, left, 1, "the payload that was not applied must stay")
	require.Equal(t, corrected.Payload, left[0].Message.Payload)
	require.Equal(t, oncemill.ErrPayloadMismatch.Error(), left[0].Error)
	require.False(t, left[0].Replaying)
}

func TestARecordIsKeptWhileItsKeyHasADeadLetter(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{MaxAttempts: 1})
		first := firstTime()
		f := r.serve(func(msg *message.Message) error {
			if id(msg) == "A" && first("A") {
				return errHandler
			}
			return r.effect(msg)
		})
		otherTask := order("A")
		otherTask.Metadata.Set(oncemill.MetadataExecuteTime, "1")
		for _, msg := range []*message.Message{order("A"), order("A"), order("B"), otherTask} {
			f.mustAck(t, msg)
		}
		r.MustExec("DELETE FROM ledger")
		const future = -time.Hour
		prune := func() int64 { return must(engine.Of(r.store).Prune(t.Context(), future, true)) }

		require.EqualValues(t, 2, prune())
		require.Equal(t, 2, r.Count("idempotent_record_archive"))
		f.mustAck(t, r.replayAll()...)
		require.Empty(t, r.Ledger(), "the replay was applied again")
		require.EqualValues(t, 1, prune())
	})
}

func TestABatchHandlersNameExemptsNoOtherHandler(t *testing.T) {
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	r.guard.AddBatchHandler(must(message.NewRouter(message.RouterConfig{}, nil)), "deduct", "other", newFeed(), nil)
	var runs atomic.Int32
	r.serve(func(*message.Message) error { runs.Add(1); return nil }).mustAck(t, order("A"), order("A"))
	require.EqualValues(t, 1, runs.Load())
}

func TestAHandlerThatCutsItsConnectionSoonUsesAnAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.Postgres), middleware.Config{MaxAttempts: 1})
	r.serve(func(msg *message.Message) error {
		ctx, cancel := context.WithTimeout(msg.Context(), 200*time.Millisecond)
		defer cancel()
		return r.InTx(ctx, "SELECT pg_sleep(5)")
	}).mustAck(t, order("A"))
	require.Len(t, r.deadLetters(), 1)
	require.LessOrEqual(t, len(r.seen(oncemill.EventHandled)), 3)
}
