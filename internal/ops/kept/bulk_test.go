package kept_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestABulkReplayGoesOldestFirstWithinEachSource(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := seed.New(t, db, store.Config{})
		m := func(id string) seed.Message { return seed.Message{Consumer: "stock", BizID: id, Topic: "orders"} }
		d1, d2, standIn := s.Dead(m("A")), s.Dead(m("B")), s.Dead(m("unidentified-1"))
		o1, o2 := s.Refused(m("C")), s.Refused(m("D"))
		messages := kept.Of(s.Engine)
		chosen, err := messages.Select(t.Context(), tables.Filter{NewestFirst: true})
		require.NoError(t, err)
		require.Equal(t, []tables.Ref{o2, o1, standIn, d2, d1}, chosen.Refs)
		assert.Equal(t, map[tables.Ref]bool{standIn: true}, chosen.StandIns)
		require.NoError(t, messages.Do(t.Context(), kept.Discard, d2))

		var order []tables.Ref
		result := messages.DoAll(t.Context(), chosen, kept.Bulk{
			Action: kept.Replay, Progress: func(ref tables.Ref, _ error, _ kept.Result) { order = append(order, ref) },
		})
		assert.Equal(t, []tables.Ref{o1, o2, d1, d2, standIn}, order)
		assert.Equal(t, kept.Result{Changed: 4, Gone: 1}, result)
		assert.Equal(t, 4, db.Count("outbox_message"))
	})
}

func ignore(tables.Ref, error, kept.Result) {}

func TestABulkChangeStopsOnlyWhenCancelledOrTheDatabaseIsGone(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	s := seed.New(t, db, store.Config{})
	for i := range 12 {
		s.Dead(seed.Message{BizID: fmt.Sprint("no topic ", i)})
	}
	s.Dead(seed.Message{BizID: "A", Topic: "orders"})
	messages := kept.Of(s.Engine)
	chosen, err := messages.Select(t.Context(), tables.Filter{})
	require.NoError(t, err)
	result := messages.DoAll(t.Context(), chosen, kept.Bulk{Action: kept.Replay, Progress: ignore})
	require.Len(t, result.Failed, 12)
	assert.ErrorContains(t, result.Failed[1].Err, "no usable topic")
	assert.EqualValues(t, 1, result.Changed)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result = messages.DoAll(ctx, chosen, kept.Bulk{Action: kept.Discard, Progress: func(tables.Ref, error, kept.Result) { cancel() }})
	assert.Equal(t, kept.Result{Changed: 1, Untried: chosen.Refs[1:]}, result)
	assert.Equal(t, 12, db.Count("dead_letter"))

	require.NoError(t, db.Close())
	result = messages.DoAll(t.Context(), chosen, kept.Bulk{Action: kept.Discard, Progress: ignore})
	assert.Equal(t, chosen.Refs[5:], result.Untried)
}

func TestABulkChangeTouchesOnlyWhatWasCountedAndOnlyOnce(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := seed.New(t, db, store.Config{})
		m := func(id any) seed.Message {
			return seed.Message{Consumer: "stock", BizID: fmt.Sprint(id), Topic: "orders"}
		}
		s.Consumer("stock", tables.ConsumerActive)
		for i := range 8 {
			s.Dead(m(i))
		}
		s.Dead(m("unidentified-1"))
		row := s.Refused(m("row"))
		messages := kept.Of(s.Engine)
		counted, err := messages.Select(t.Context(), tables.Filter{})
		require.NoError(t, err)
		chosen, err := kept.DecodeSelection(counted.Encode())
		require.NoError(t, err)
		require.Equal(t, counted, chosen)
		_, err = kept.DecodeSelection(counted.Encode()[:20])
		require.ErrorContains(t, err, "damaged")

		s.Dead(m("late"))
		s.Dead(m(0))
		require.NoError(t, messages.Do(t.Context(), kept.Replay, row))
		lease, _, err := s.Engine.Tables().Outbox.Lease(t.Context(), []int64{row.ID}, 1<<40)
		require.NoError(t, err)
		_, err = lease.Park(t.Context(), row.ID, assert.AnError)
		require.NoError(t, err)

		var results [2]kept.Result
		var both sync.WaitGroup
		for i := range results {
			both.Go(func() {
				results[i] = messages.DoAll(t.Context(), chosen, kept.Bulk{Action: kept.Replay, Progress: ignore})
			})
		}
		both.Wait()
		assert.EqualValues(t, 8, results[0].Changed+results[1].Changed, results)
		assert.Equal(t, 8, db.Count("waiting_message"))
		assert.Equal(t, kept.Result{Stale: 10}, messages.DoAll(t.Context(), chosen, kept.Bulk{Action: kept.Discard, Progress: ignore}))
		assert.Equal(t, 2, db.Count("dead_letter WHERE replaying = 0"))
	})
}
