package rocketmq_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

var _ rocketmq.Ledger = (*store.Store)(nil)

// hookedLedger lets a test delay or fail the calls of a real store.
type hookedLedger struct {
	rocketmq.Ledger

	once   func(context.Context, oncemill.Key, func(context.Context) error) (bool, error)
	settle func(context.Context, oncemill.Key) (bool, error)
}

func (l hookedLedger) Once(ctx context.Context, key oncemill.Key, fn func(context.Context) error) (bool, error) {
	if l.once == nil {
		return l.Ledger.Once(ctx, key, fn)
	}
	return l.once(ctx, key, fn)
}

func (l hookedLedger) Settle(ctx context.Context, key oncemill.Key) (bool, error) {
	if l.settle == nil {
		return l.Ledger.Settle(ctx, key)
	}
	return l.settle(ctx, key)
}

// txScene is a topic, a database and a producer group, named after the topic, of one test's own.
type txScene struct {
	t      *testing.T
	db     *testdb.DB
	store  *store.Store
	broker *adapters.Broker
	topic  string
	board  *switchboard
	// rollbacks counts those that the scene's producers have sent.
	rollbacks atomic.Int32
}

func newTxScene(t *testing.T, kind string) *txScene {
	t.Helper()
	s := &txScene{t: t, db: testdb.New(t, kind), broker: target(t).Open(t), board: newSwitchboard(t)}
	s.store = s.db.Store(store.Config{})
	s.topic = adaptertest.Topic(t, s.broker, group)
	s.board.inject(func(req *remoting.Command) int {
		if req.Code == requestEndTransaction && req.Fields["commitOrRollback"] == strconv.Itoa(primitive.TransactionRollbackType) {
			s.rollbacks.Add(1)
		}
		return 0
	})
	return s
}

func (s *txScene) producer(ledger rocketmq.Ledger) *rocketmq.TxProducer {
	s.t.Helper()
	p, err := rocketmq.OpenTxProducer(s.t.Context(), target(s.t).Config(via(s.board.url)), s.topic, ledger)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, p.Close()) })
	return p
}

// order publishes id, and writes it to the ledger before it runs then.
func (s *txScene) order(p *rocketmq.TxProducer, id string, then func() error) error {
	return p.Publish(s.t.Context(), s.topic, adaptertest.Keyed(id, "k"), func(ctx context.Context) error {
		if err := s.db.Effect(ctx, id); err != nil || then == nil {
			return err
		}
		return then()
	})
}

// requireOnly checks that ids, and nothing else, were both committed and delivered.
func (s *txScene) requireOnly(ids ...string) {
	s.t.Helper()
	messages := adaptertest.Subscribe(s.t, s.broker, s.topic, group)
	require.ElementsMatch(s.t, ids, adaptertest.FirstArrivals(s.t, messages, len(ids)))
	require.NoError(s.t, s.broker.Publisher().Publish(s.topic, adaptertest.Keyed("end", "k")))
	for msg := adaptertest.Receive(s.t, messages); msg.UUID != "end"; msg = adaptertest.Receive(s.t, messages) {
		require.Contains(s.t, ids, msg.UUID)
		require.Equal(s.t, message.Metadata{"key": "k"}, msg.Metadata)
	}
	require.Equal(s.t, testdb.Once(ids...), s.db.Ledger())
}

// The cases each wait six seconds for the broker's first check-back, so they are not held to -parallel.
func TestTransactions(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	run := func(name, kind string, test func(*testing.T, *txScene)) {
		running.Go(func() { t.Run(name+"/"+kind, func(t *testing.T) { test(t, newTxScene(t, kind)) }) })
	}
	for _, kind := range []string{testdb.MySQL, testdb.Postgres} {
		run("KilledProducer", kind, testKilledProducer)
		run("RollbackForbidsALateCommit", kind, testLateCommit)
		run("CheckBackWaitsForTheTransaction", kind, testSlowTransaction)
	}
	run("CommitAndRollback", testdb.Postgres, testCommitAndRollback)
	run("EarlyCommit", testdb.Postgres, testEarlyCommit)
	run("NoUUID", testdb.SQLite, testNoUUID)
	run("LostAnswers", testdb.SQLite, testLostAnswers)
	run("BadCalls", testdb.SQLite, testBadCalls)
	running.Wait()
}

func testCommitAndRollback(t *testing.T, s *txScene) {
	p := s.producer(s.store)
	soldOut := errors.New("sold out")
	var want []string
	var orders sync.WaitGroup
	for i := range 20 {
		id := strconv.Itoa(i)
		if i%2 == 0 {
			want = append(want, id)
		}
		orders.Go(func() {
			err := s.order(p, id, func() error { return soldOut })
			assert.ErrorIs(t, err, soldOut)
			assert.NotErrorIs(t, err, rocketmq.ErrOutcomeUnknown)
			if i%2 == 0 {
				assert.NoError(t, s.order(p, id, nil), "a failed order can be tried again")
			}
		})
	}
	orders.Wait()
	s.requireOnly(want...)
}

func testEarlyCommit(t *testing.T, s *txScene) {
	err := s.producer(s.store).Publish(t.Context(), s.topic, adaptertest.Keyed("A", "k"), func(ctx context.Context) error {
		return errors.Join(s.db.Effect(ctx, "A"), testdb.EndTx(ctx, true), s.db.Effect(ctx, "too late"))
	})
	require.ErrorIs(t, err, oncemill.ErrBrokenTx)
	require.ErrorIs(t, err, rocketmq.ErrOutcomeUnknown)
	s.requireOnly("A")
}

// The broker may publish it twice, and the guard needs an id to tell.
func testNoUUID(t *testing.T, s *txScene) {
	msg := message.NewMessage("", []byte("tea"))
	require.NoError(t, s.producer(s.store).Publish(t.Context(), s.topic, msg, func(context.Context) error { return nil }))
	require.NotEmpty(t, adaptertest.Receive(t, adaptertest.Subscribe(t, s.broker, s.topic, group)).UUID)
	require.Empty(t, msg.UUID)
}

func testKilledProducer(t *testing.T, s *txScene) {
	for _, moment := range []string{"before-begin", "before-commit", "after-commit"} {
		_, kill := startChild(t, "producer", target(t).URL, s.db.URL, s.topic, moment)
		kill()
	}
	// The successor has never sent anything.
	s.producer(s.store)
	// On a slow machine a child may answer for the one before it, so the records tell.
	eventually(t, "all three to be settled", func() bool { return s.db.Count("idempotent_record") == 3 })
	s.requireOnly("after-commit")
}

func testLateCommit(t *testing.T, s *txScene) {
	p := s.producer(hookedLedger{Ledger: s.store, once: func(ctx context.Context, key oncemill.Key, fn func(context.Context) error) (bool, error) {
		eventually(t, "a check-back to be answered", func() bool { return s.rollbacks.Load() > 0 })
		return s.store.Once(ctx, key, fn)
	}})
	require.ErrorIs(t, s.order(p, "late", nil), store.ErrSettled)
	s.requireOnly()
}

func testSlowTransaction(t *testing.T, s *txScene) {
	var asked atomic.Bool
	answer := make(chan bool, 1)
	p := s.producer(hookedLedger{Ledger: s.store, settle: func(ctx context.Context, key oncemill.Key) (bool, error) {
		first := !asked.Swap(true)
		committed, err := s.store.Settle(ctx, key)
		if first {
			answer <- committed
		}
		return committed, err
	}})
	require.NoError(t, s.order(p, "slow", func() error {
		eventually(t, "a check-back", asked.Load)
		return nil
	}))
	assert.True(t, adaptertest.Await(t, answer, "the answer"))
	assert.Zero(t, s.rollbacks.Load())
	s.requireOnly("slow")
}

func testLostAnswers(t *testing.T, s *txScene) {
	lost := errors.New("connection lost")
	var down atomic.Bool
	p := s.producer(hookedLedger{
		Ledger: s.store,
		once: func(ctx context.Context, key oncemill.Key, fn func(context.Context) error) (bool, error) {
			_, err := s.store.Once(ctx, key, fn)
			return false, errors.Join(err, lost)
		},
		settle: func(ctx context.Context, key oncemill.Key) (bool, error) {
			if down.Load() {
				return false, lost
			}
			return s.store.Settle(ctx, key)
		},
	})
	require.NoError(t, s.order(p, "commit's answer lost", nil))

	down.Store(true)
	require.ErrorIs(t, s.order(p, "database lost", nil), rocketmq.ErrOutcomeUnknown)
	down.Store(false)

	s.board.inject(func(req *remoting.Command) int {
		if req.Code == requestEndTransaction && req.Fields["fromTransactionCheck"] == "false" {
			return codeSystemError
		}
		return 0
	})
	require.NoError(t, s.order(p, "broker not told", nil))
	// The producer must make itself known again.
	s.board.Cut()
	s.board.Restore()
	s.requireOnly("commit's answer lost", "database lost", "broker not told")
}

func testBadCalls(t *testing.T, s *txScene) {
	ctx, cfg := t.Context(), target(t).Config()
	_, err := rocketmq.OpenTxProducer(ctx, cfg, "", s.store)
	require.ErrorContains(t, err, "group is empty")
	_, err = rocketmq.OpenTxProducer(ctx, cfg, "g", nil)
	require.ErrorContains(t, err, "ledger is nil")

	p := s.producer(s.store)
	write := func(ctx context.Context) error { return s.db.Effect(ctx, "never") }
	msg := adaptertest.Keyed("never", "k")
	require.ErrorContains(t, p.Publish(ctx, "", msg, write), "topic")
	require.ErrorContains(t, p.Publish(ctx, s.topic, nil, write), "message is nil")
	require.ErrorContains(t, p.Publish(ctx, s.topic, msg, nil), "function is nil")
	require.ErrorIs(t, p.Publish(ctx, s.topic, message.NewMessage("huge", make([]byte, 5<<20)), write), oncemill.ErrTooLarge)
	s.board.Cut()
	require.ErrorIs(t, p.Publish(ctx, s.topic, msg, write), oncemill.ErrUnavailable)
	require.NoError(t, p.Close())
	require.ErrorContains(t, p.Publish(ctx, s.topic, msg, write), "closed")
	s.requireOnly()
}
