package inspect_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestCounts(t *testing.T) {
	each(t, func(t *testing.T, db *testdb.DB, s seed.Store, view inspect.Store) {
		ctx, noWaits := t.Context(), inspect.Waits{Consumers: []inspect.ConsumerWaits{}}
		stats, err := view.Stats(ctx)
		require.NoError(t, err)
		assert.Equal(t, inspect.Stats{Shards: 2, Consumers: []inspect.ConsumerStats{}, Waiting: noWaits}, stats)

		now, err := view.Now(ctx)
		require.NoError(t, err)
		s.Applied(key("stock", "old"))
		s.Backdate(shard(s, "old"), "old", now.Add(-48*time.Hour))
		_, err = s.Prune(ctx, store.Retention{Age: 24 * time.Hour, Archive: true})
		require.NoError(t, err)
		for i := range 6 {
			id := fmt.Sprint("A-", i)
			s.Applied(key("stock", id))
			s.Backdate(shard(s, id), id, now.Add(time.Duration(-i)*time.Minute))
		}
		require.Positive(t, db.Count("x_idempotent_record_0")*db.Count("x_idempotent_record_1"), "both shards are in use")
		n, err := view.RecordsBetween(ctx, now.Add(-5*time.Minute), now)
		require.NoError(t, err)
		assert.EqualValues(t, 5, n, "the start is included, and the end is not")

		s.Refused(seed.Message{BizID: "refused", Topic: "orders", Error: "too large"})
		s.Backdate("x_outbox_message", "refused", now.Add(-9*time.Hour))
		s.Pending(seed.Message{BizID: "late", Topic: "orders"})
		s.Backdate("x_outbox_message", "late", now.Add(-time.Hour))
		s.Retrying(seed.Message{BizID: "retried", Topic: "orders", Error: awkward})
		s.Pending(seed.Message{BizID: "tomorrow", Topic: "orders", Due: now.Add(24 * time.Hour)})
		s.Dead(seed.Message{Consumer: "stock", BizID: "B-1"})
		s.Dead(seed.Message{Consumer: awkward, BizID: "B-1"})

		stats, err = view.Stats(ctx)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, stats.Lag(), time.Hour)
		assert.Less(t, stats.Lag(), 9*time.Hour)
		stats.OldestDueSeconds = 0
		assert.Equal(t, inspect.Stats{
			Shards: 2, Backlog: inspect.Backlog{Pending: 2, Delayed: 1, Parked: 1, DeadLetters: 2}, Records: 6, Archived: 1, Waiting: noWaits,
			Consumers: []inspect.ConsumerStats{{Name: awkward, DeadLetters: 1}, {Name: "stock", Records: 6, DeadLetters: 1}},
		}, stats)
	})
}
