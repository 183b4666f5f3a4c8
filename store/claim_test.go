package store_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

var errBoom = errors.New("boom")

func TestWaitersOnOneKey(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
			st := db.Store(store.Config{Isolation: level})
			for _, firstErr := range []error{errBoom, nil} {
				k := key(fmt.Sprint(level, firstErr))
				effect := func(ctx context.Context) error { return db.Effect(ctx, k.BizID) }
				end := holdOpen(t, db, st, k)
				second, third := goOnce(t.Context(), st, k, effect), goOnce(t.Context(), st, k, effect)
				db.AwaitWaiters(2)
				first := end(firstErr)
				require.ErrorIs(t, first.err, firstErr)

				winners := 0
				for _, r := range []result{{applied: first.applied}, <-second, <-third} {
					require.NoError(t, r.err, k.BizID)
					if r.applied {
						winners++
					}
				}
				assert.Equal(t, 1, winners, k.BizID)
				assert.Equal(t, 1, db.Ledger()[k.BizID], k.BizID)
			}
		}
	})
}

func TestAnOpenClaimBlocksNoNeighbour(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		apply(t, db, st, key("k1"))
		end := holdOpen(t, db, st, key("k5"))
		repeat := goOnce(t.Context(), st, key("k5"), func(context.Context) error { return errBoom })
		db.AwaitWaiters(1)
		assert.False(t, apply(t, db, st, key("k1")))
		for _, id := range []string{"k0", "k4", "k6", "z"} {
			assert.True(t, apply(t, db, st, key(id)))
		}
		require.NoError(t, end(nil).err)
		assert.Equal(t, result{}, <-repeat)
	}, testdb.Postgres, testdb.MySQL)
}

func TestFailureRollsBackRecordAndWrites(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		once := func(ctx context.Context, then func(context.Context) error) error {
			_, err := st.Once(ctx, key("x"), func(ctx context.Context) error {
				require.NoError(t, db.Effect(ctx, "x"))
				return then(ctx)
			})
			return err
		}
		require.ErrorIs(t, once(t.Context(), func(context.Context) error { return errBoom }), errBoom)
		assert.PanicsWithValue(t, "boom", func() { _ = once(t.Context(), func(context.Context) error { panic("boom") }) })
		ctx, cancel := context.WithCancel(t.Context())
		require.ErrorIs(t, once(ctx, func(context.Context) error { cancel(); return nil }), context.Canceled)

		db.AwaitNoTransactions()
		assert.Zero(t, db.Count("idempotent_record")+db.Count("ledger"))
		assert.True(t, apply(t, db, st, key("x")))
	})
}

func TestTheHandlersOwnUniqueViolationIsNoDuplicate(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		db.MustExec("CREATE TABLE taken (id INTEGER PRIMARY KEY)")
		db.MustExec("INSERT INTO taken VALUES (1)")
		_, err := st.Once(t.Context(), key("x"), func(ctx context.Context) error { return db.InTx(ctx, "INSERT INTO taken VALUES (1)") })
		require.Error(t, err)
		assert.NotErrorIs(t, err, oncemill.ErrUnavailable)
		assert.NotErrorIs(t, err, oncemill.ErrBrokenTx)
		assert.True(t, apply(t, db, st, key("x")))
	})
}

func TestAConstraintThatFailsAtCommitIsTheHandlersFault(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.Postgres)
	st := db.Store(store.Config{})
	db.MustExec("CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	_, err := st.Once(t.Context(), key("x"), func(ctx context.Context) error { return db.InTx(ctx, "INSERT INTO late VALUES (1), (1)") })
	require.ErrorContains(t, err, "23505")
	assert.NotErrorIs(t, err, oncemill.ErrUnavailable)
}

func TestSQLiteWritersThatReadFirstAllSucceed(t *testing.T) {
	t.Parallel()
	first := testdb.New(t, testdb.SQLite)
	var results []<-chan result
	for pool := range 4 {
		db := testdb.Open(t, first.URL)
		st := db.Store(store.Config{})
		for i := range 20 {
			results = append(results, goOnce(t.Context(), st, key(fmt.Sprint(pool, "-", i)), func(ctx context.Context) error {
				return errors.Join(db.InTx(ctx, "SELECT count(*) FROM ledger"), db.Effect(ctx, "x"))
			}))
		}
	}
	for _, r := range results {
		assert.Equal(t, result{applied: true}, <-r)
	}
	assert.Equal(t, 80, first.Count("ledger"))
}

func TestTxExistsOnlyInsideATransaction(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	st := db.Store(store.Config{})
	_, err := store.Tx(t.Context())
	require.ErrorIs(t, err, store.ErrNoTx)

	inner := make(chan context.Context, 1)
	require.NoError(t, st.InTx(t.Context(), func(ctx context.Context) error {
		inner <- ctx
		_, err := st.Once(ctx, key("x"), func(context.Context) error { return nil })
		require.ErrorContains(t, err, "already carries a transaction")
		return db.Effect(ctx, "x")
	}))
	_, err = store.Tx(<-inner)
	require.ErrorIs(t, err, store.ErrNoTx)
	assert.Equal(t, testdb.Once("x"), db.Ledger())
}

func TestSettleIsFinal(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, outcome := range []error{nil, errBoom} {
			k := key(fmt.Sprint(outcome))
			end := holdOpen(t, db, st, k)
			settled := make(chan result, 1)
			go func() {
				committed, err := st.Settle(ctx, k)
				settled <- result{committed, err}
			}()
			db.AwaitWaiters(1)
			end(outcome)
			assert.Equal(t, result{applied: outcome == nil}, <-settled)
			committed, err := st.Settle(ctx, k)
			assert.Equal(t, result{applied: outcome == nil}, result{committed, err}, "asked again")
		}
		_, err := st.Once(ctx, key("boom"), func(ctx context.Context) error { return db.Effect(ctx, "late") })
		require.ErrorIs(t, err, store.ErrSettled)
		assert.Equal(t, testdb.Once("<nil>"), db.Ledger())
	})
}
