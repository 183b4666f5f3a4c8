package store_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestReshardForgetsNoKey(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		before, sixteen := db.Store(store.Config{}), store.Config{Shards: 16}
		seed(t, before, "k", 5100, 30*day)
		require.ErrorContains(t, openErr(t, db, sixteen), "store.Reshard")

		// A table in the way cuts the first move short.
		db.MustExec("CREATE TABLE idempotent_record_7 (created_at INTEGER)")
		end := holdOpen(t, db, before, key("123456789"))
		failed := make(chan error)
		go func() { failed <- store.Reshard(t.Context(), db.DB, db.Dialect, sixteen) }()
		assert.Equal(t, result{applied: true}, end(nil))
		require.Error(t, <-failed)
		require.ErrorContains(t, openErr(t, db, store.Config{}), "unfinished")
		db.MustExec("DROP TABLE idempotent_record_7")
		for range 2 {
			require.NoError(t, store.Reshard(t.Context(), db.DB, db.Dialect, sixteen))
		}

		_, err := before.Once(t.Context(), key("late"), func(context.Context) error { return nil })
		require.ErrorIs(t, err, oncemill.ErrUnavailable, "a process on the old table must wait")
		require.ErrorContains(t, openErr(t, db, store.Config{}), "set Shards to 16")

		after, total := db.Store(sixteen), 0
		for shard := range 16 {
			total += db.Count(fmt.Sprint("idempotent_record_", shard))
		}
		assert.Equal(t, 5101, total)
		for i := 0; i < 5100; i += 101 {
			assert.False(t, apply(t, db, after, key(fmt.Sprint("k", i))))
		}
		// The CRC-32 of this id is 0xCBF43926.
		assert.Equal(t, 1, db.Count("idempotent_record_6 WHERE biz_id = ?", []byte("123456789")))
		pruned, err := after.Prune(t.Context(), store.Retention{Age: 29 * day})
		require.NoError(t, err)
		assert.EqualValues(t, 5100, pruned, "records keep their age")
		require.ErrorContains(t, store.Reshard(t.Context(), db.DB, db.Dialect, store.Config{Shards: 32}), "single table")
	})
}

func TestAStaleProcessSaysWhyItWaits(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.SetMaxOpenConns(1)
		stale := db.Store(store.Config{})
		require.NoError(t, store.Reshard(t.Context(), db.DB, db.Dialect, store.Config{Shards: 2}))
		_, err := stale.Once(t.Context(), key("x"), nil)
		require.ErrorIs(t, err, oncemill.ErrUnavailable)
		require.ErrorContains(t, err, "restart this process with Shards: 2")
	})
}
