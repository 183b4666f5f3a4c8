package failover_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

func TestAWarmCacheDoesNotAnswerForARestoredDatabase(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, db *testdb.DB) {
		cache := must(middleware.NewMemoryCache(100))
		epoch := func(s *service) int64 { return must(engine.Of(s.store).Epoch(t.Context())) }
		deliver := func(s *service) {
			require.NoError(t, s.stack(middleware.Config{Cache: cache}, s.effect)(t.Context(), "x"))
			assert.Equal(t, testdb.Once("x"), db.Ledger())
		}
		first := newService(db)
		deliver(first)
		before := epoch(first)
		require.Equal(t, before, epoch(newService(db)), "processes could not share a cache")

		// The rows go back to an earlier time under a running process.
		db.MustExec("DELETE FROM idempotent_record")
		db.MustExec("DELETE FROM ledger")
		testdb.Await(t, "the process notices", func() bool { return epoch(first) != before })
		deliver(first)

		// A dump is loaded while no process runs, and the cache outlives that.
		db.MustExec("DELETE FROM ledger")
		if db.Kind == testdb.Postgres {
			db.MustExec("TRUNCATE idempotent_record")
		} else {
			db.MustExec("CREATE TABLE restored LIKE idempotent_record")
			db.MustExec("RENAME TABLE idempotent_record TO replaced, restored TO idempotent_record")
		}
		deliver(newService(db))
	})
}
