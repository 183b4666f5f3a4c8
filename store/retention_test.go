package store_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

const day = 24 * time.Hour

func seed(t *testing.T, st *store.Store, prefix string, n int, age time.Duration) {
	t.Helper()
	records := make([]tables.StoredRecord, n)
	for i := range records {
		records[i].Key, records[i].CreatedAt = key(fmt.Sprint(prefix, i)), time.Now().Add(-age).UnixMilli()
	}
	require.NoError(t, engine.Of(st).Tables().Records.Copy(t.Context(), records))
}

func TestPrunersShareTheWorkAndSpareOpenClaims(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{Shards: 2})
		seed(t, st, "old", 1200, 91*day)
		seed(t, st, "new", 10, 89*day)
		end := func(error) result { return result{applied: apply(t, db, st, key("open"))} }
		if db.Kind != testdb.SQLite {
			end = holdOpen(t, db, st, key("open"))
		}
		ctx, cancel := context.WithTimeout(t.Context(), 45*time.Second)
		defer cancel()
		var pruned atomic.Int64
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				n, err := st.Prune(ctx, store.Retention{Archive: true})
				assert.NoError(t, err)
				pruned.Add(n)
			})
		}
		wg.Wait()
		assert.Equal(t, result{applied: true}, end(nil))
		assert.EqualValues(t, 1200, pruned.Load())
		assert.Equal(t, 1200, db.Count("idempotent_record_archive"))
		assert.Equal(t, 11, db.Count("idempotent_record_0")+db.Count("idempotent_record_1"))
		assert.False(t, apply(t, db, st, key("new3")))
		assert.True(t, apply(t, db, st, key("old3")), "a pruned key is a new key")
	})
}

func TestAKeyCanBeArchivedTwice(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		for range 2 {
			seed(t, st, "imported", 1, 91*day)
			n, err := st.Prune(t.Context(), store.Retention{Archive: true})
			require.NoError(t, err)
			assert.EqualValues(t, 1, n)
		}
		assert.Zero(t, db.Count("idempotent_record"))
		assert.Equal(t, 2, db.Count("idempotent_record_archive"))
	})
}

func TestRunPrunerDeletesUntilItIsStopped(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		pruned := make(chan int, 10)
		st := db.Store(store.Config{Observer: func(_ context.Context, e oncemill.Event) { pruned <- e.Count }})
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- st.RunPruner(ctx, store.Retention{Age: day, Interval: 20 * time.Millisecond}) }()
		for _, prefix := range []string{"a", "b"} {
			seed(t, st, prefix, 1, 2*day)
			assert.Equal(t, 1, <-pruned)
		}
		cancel()
		require.NoError(t, <-done)
		assert.Zero(t, db.Count("idempotent_record")+db.Count("idempotent_record_archive"))
		require.ErrorContains(t, st.RunPruner(t.Context(), store.Retention{Age: -1}), "Age")
	})
}

func TestAnAgeWithNoUnitIsRefused(t *testing.T) {
	_, err := testdb.New(t, testdb.SQLite).Store(store.Config{}).Prune(t.Context(), store.Retention{Age: 90})
	require.ErrorContains(t, err, "90ns")
}
