package kept_test

import (
	"context"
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
			Action: kept.Replay, MaxFailures: 1, Progress: func(ref tables.Ref, _ error) { order = append(order, ref) },
		})
		assert.Equal(t, []tables.Ref{o1, o2, d1, d2, standIn}, order)
		assert.Equal(t, kept.Result{Changed: 4, Gone: 1}, result)
		assert.Equal(t, 4, db.Count("outbox_message"))
	})
}

func TestABulkChangeStopsAtItsFailuresOrWhenCancelled(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := seed.New(t, db, store.Config{})
		chosen := kept.NewSelection()
		for _, noTopic := range []string{"A", "B", "C"} {
			chosen.Add(s.Dead(seed.Message{BizID: noTopic}), noTopic)
		}
		messages := kept.Of(s.Engine)
		result := messages.DoAll(t.Context(), chosen, kept.Bulk{Action: kept.Replay, MaxFailures: 2, Progress: func(tables.Ref, error) {}})
		require.Len(t, result.Failed, 2)
		assert.ErrorContains(t, result.Failed[1].Err, "no usable topic")
		assert.Equal(t, chosen.Refs[2:], result.Untried)

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		result = messages.DoAll(ctx, chosen, kept.Bulk{Action: kept.Discard, MaxFailures: 1, Progress: func(tables.Ref, error) { cancel() }})
		assert.Equal(t, kept.Result{Changed: 1, Untried: chosen.Refs[1:]}, result)
		assert.Equal(t, 2, db.Count("dead_letter"))
	})
}
