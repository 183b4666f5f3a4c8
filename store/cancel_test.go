package store_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestWorkCancelledAtAnyMomentIsAppliedOnceByItsRepeat(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		random := rand.New(rand.NewPCG(5, 6))
		ids := make([]string, 100)
		for i := range ids {
			ids[i] = strconv.Itoa(i)
			ctx, cancel := context.WithCancel(t.Context())
			// From a microsecond to a few milliseconds, so that each step is hit.
			delay := time.Microsecond << random.IntN(13)
			if i%2 == 0 {
				time.AfterFunc(delay, cancel)
			}
			first, err := st.Once(ctx, key(ids[i]), func(ctx context.Context) error {
				defer time.AfterFunc(delay, cancel)
				return db.Effect(ctx, ids[i])
			})
			cancel()
			again := apply(t, db, st, key(ids[i]))
			if err == nil {
				require.True(t, first)
				require.False(t, again)
			}
		}
		require.Equal(t, testdb.Once(ids...), db.Ledger())
		db.AwaitNoTransactions()
	})
}
