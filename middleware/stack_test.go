package middleware_test

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/datalayers/pgxtx"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func TestSixteenWorkersOnTwoConnections(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.SetMaxOpenConns(2)
		r := newRig(t, db, middleware.Config{Timeout: 300 * time.Millisecond, MaxAttempts: 1000})
		first := firstTime()
		f := r.serve(func(msg *message.Message) error {
			if err := r.effect(msg); err != nil || !first(id(msg)) {
				return err
			}
			switch id(msg)[len(id(msg))-1] {
			case '1':
				return errHandler
			case '2':
				panic("boom")
			case '3':
				<-msg.Context().Done()
			case '4': // it leaves a result set open
				if tx, err := pgxtx.From(msg.Context()); err == nil {
					_, _ = tx.Query(msg.Context(), "SELECT entry FROM ledger")
				} else {
					_, _ = must(store.Tx(msg.Context())).Query("SELECT entry FROM ledger")
				}
				return errHandler
			}
			return nil
		})
		msgs, want := orders(64)
		var workers sync.WaitGroup
		for share := range slices.Chunk(msgs, 4) {
			workers.Go(func() {
				for _, msg := range share {
					assert.True(t, <-f.send(msg))
				}
			})
		}
		workers.Wait()
		require.Equal(t, want, r.Ledger())
		require.Empty(t, r.deadLetters())
		require.Zero(t, db.Stats().InUse)
		r.AwaitNoTransactions()
	})
}

func TestATimeoutFreesTheKeyOfAHandlerThatIgnoresIt(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{Timeout: 500 * time.Millisecond, MaxAttempts: 1000})
		first, entered, release := firstTime(), make(chan struct{}), make(chan struct{})
		f := r.serve(func(msg *message.Message) error {
			err := r.effect(msg)
			if first("") {
				close(entered)
				<-release
			}
			return err
		})
		stuck := f.send(order("A"))
		<-entered
		f.mustAck(t, order("A"))
		require.True(t, <-stuck, "the guard leaves the handler behind, and its next try finds the copy's record")
		require.Contains(t, r.logged(), "did not return after its timeout")
		close(release)
		require.Equal(t, testdb.Once("A"), r.Ledger())
	})
}

func TestMessagesWithoutAUsableIDAreParkedApart(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		f := r.serve(r.effect)
		long := strings.Repeat("x", oncemill.MaxBizIDBytes)
		badTime := order("T")
		badTime.Metadata.Set(oncemill.MetadataExecuteTime, "soon")
		bad := []*message.Message{
			message.NewMessage("", []byte("one")), message.NewMessage("", []byte("two")), message.NewMessage("", []byte("two")),
			order(long + "1"), order(long + "2"), message.NewMessage("u", []byte(`{"bizId": 1.0}`)), badTime,
		}
		for _, msg := range append(bad, order("good")) {
			f.mustAck(t, msg)
		}
		require.Equal(t, testdb.Once("good"), r.Ledger())
		letters := r.deadLetters()
		require.Len(t, letters, len(bad))
		for i, letter := range letters {
			require.True(t, bad[i].Equals(letter.Message), "letter %d is not its message", i)
			require.Equal(t, 1, letter.Attempts)
		}
		require.Contains(t, letters[0].Error, "no id")
		require.Contains(t, letters[3].Error, "256 bytes")
	})
}

func TestADeadLetterIsReplayedOnceAndToItsOwnConsumer(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{MaxAttempts: 3})
		var mended atomic.Bool
		other := newFeed()
		r.router.AddConsumerHandler("other", topic, other, func(msg *message.Message) error {
			return r.Effect(msg.Context(), "other")
		}).AddMiddleware(r.guard.Stack)
		f := r.serve(func(msg *message.Message) error {
			if err := r.effect(msg); err != nil || mended.Load() {
				return err
			}
			return errHandler
		})
		msg := order("A")
		msg.Payload = []byte("\x00\xff")
		f.mustAck(t, msg)
		require.Len(t, r.seen(oncemill.EventHandled), 3)
		f.mustAck(t, msg)
		letters := r.deadLetters()
		require.Len(t, letters, 1)
		require.Equal(t, oncemill.Key{Consumer: "deduct", BizType: topic, BizID: "A"}, letters[0].Key)
		require.Equal(t, errHandler.Error(), letters[0].Error)
		require.Empty(t, r.Ledger())

		sent := r.relayed(4)
		require.NoError(t, r.store.Replay(t.Context(), letters[0].ID))
		f.mustAck(t, <-sent)
		letters = r.deadLetters()
		require.Len(t, letters, 1, "a replay that fails is parked again")
		require.False(t, letters[0].Replaying)

		mended.Store(true)
		require.NoError(t, r.store.Replay(t.Context(), letters[0].ID))
		replay := <-sent
		require.Equal(t, msg.Payload, replay.Payload)
		other.mustAck(t, replay)
		f.mustAck(t, replay, replay, msg)
		require.Equal(t, testdb.Once("A"), r.Ledger())
		require.Empty(t, r.deadLetters())
		require.ErrorIs(t, r.store.Replay(t.Context(), letters[0].ID), store.ErrNotFound)
	})
}

func TestAnOutageUsesNoAttempts(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, direct *testdb.DB) {
		proxy, url := testenv.Proxy(t, direct.URL)
		r := newRig(t, testdb.Open(t, url), middleware.Config{MaxAttempts: 1})
		first := firstTime()
		f := r.serve(func(msg *message.Message) error {
			if first("") {
				proxy.Cut()
			}
			return r.effect(msg)
		})
		acked := f.send(order("A"))
		testdb.Await(t, "it has tried five times", func() bool { return len(r.seen(oncemill.EventRetried)) >= 5 })
		proxy.Restore()
		require.True(t, <-acked)
		require.Equal(t, testdb.Once("A"), direct.Ledger())
		require.Empty(t, r.deadLetters())
	}, testdb.Postgres, testdb.MySQL)
}

func TestNoMessageIsAckedUntilItsDeadLetterIsStored(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		f := r.serve(func(*message.Message) error { return oncemill.Permanent(errHandler) })
		r.MustExec("ALTER TABLE dead_letter RENAME TO away")
		acked := f.send(order("A"))
		testdb.Await(t, "parking has failed twice", func() bool { return strings.Count(r.logged(), "cannot be parked yet") >= 2 })
		require.Empty(t, acked)
		r.MustExec("ALTER TABLE away RENAME TO dead_letter")
		require.True(t, <-acked)
		require.Len(t, r.deadLetters(), 1)
	})
}
