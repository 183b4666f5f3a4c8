package inspect_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func copyRecords(t *testing.T, s seed.Store, records ...tables.StoredRecord) {
	t.Helper()
	require.NoError(t, s.Engine.Tables().Records.Copy(t.Context(), records))
}

func TestTraceShowsEveryState(t *testing.T) {
	each(t, func(t *testing.T, _ *testdb.DB, s seed.Store, view inspect.Store) {
		ctx, now := t.Context(), time.Now().UTC().Truncate(time.Millisecond)
		const id = awkward
		s.Applied(key("old", id))
		s.Backdate(shard(s, id), id, now.Add(-48*time.Hour))
		_, err := s.Prune(ctx, store.Retention{Age: 24 * time.Hour, Archive: true})
		require.NoError(t, err)
		_, err = s.Settle(ctx, key("closed", id))
		require.NoError(t, err)
		timed := oncemill.Key{Consumer: "stock", BizType: "refund", BizID: id, ExecuteTime: 7}
		copyRecords(t, s,
			tables.StoredRecord{Record: tables.Record{Key: key("legacy", id), Offset: -1}, CreatedAt: now.UnixMilli()},
			tables.StoredRecord{Record: tables.Record{Key: timed, MessageID: "m-1", Topic: "refunds", Partition: "3"}, Token: 1, CreatedAt: now.UnixMilli()},
		)
		m := seed.Message{Consumer: "mail", BizID: id, Topic: "orders", Error: "boom"}
		dead, refused := s.Dead(m), s.Refused(m)
		s.Retrying(m)
		require.NoError(t, s.Engine.Tables().Outbox.Hold(ctx, []int64{s.Pending(m)}))
		m.Consumer, m.Due = "ship", now.Add(time.Hour)
		s.Pending(m)
		require.NoError(t, kept.Of(s.Engine).Do(ctx, kept.Replay, s.Dead(m)))
		for _, near := range []string{strings.TrimSpace(id), id + " ", strings.ReplaceAll(id, "\xff", "\xfe")} {
			s.Applied(key("stock", near))
			s.Dead(seed.Message{BizID: near})
			s.Pending(seed.Message{BizID: near})
		}

		trace, err := view.Trace(ctx, id)
		require.NoError(t, err)
		assert.False(t, trace.Truncated)
		assert.True(t, slices.IsSortedFunc(trace.Events, func(a, b inspect.Event) int { return a.Time.Compare(b.Time) }))
		var states []inspect.State
		events := map[inspect.State]inspect.Event{}
		for _, e := range trace.Events {
			states, events[e.State] = append(states, e.State), e
			assert.NotEmpty(t, e.State.Meaning())
		}
		assert.ElementsMatch(t, []inspect.State{
			inspect.Archived, inspect.Settled, inspect.Imported, inspect.Applied, inspect.DeadLetter, inspect.Refused,
			inspect.Pending, inspect.Held, inspect.Delayed, inspect.Replaying, inspect.Pending,
		}, states)
		assert.Equal(t, now.Add(-48*time.Hour), events[inspect.Archived].Time)
		assert.Equal(t, m.Due, events[inspect.Delayed].Due)
		assert.Equal(t, dead, events[inspect.DeadLetter].Ref)
		assert.Equal(t, refused, events[inspect.Refused].Ref)
		assert.EqualValues(t, "boom", events[inspect.Refused].Error)
		assert.Equal(t, "[{consumer stock} {bizType refund} {executeTime 7} {message m-1} {topic refunds} {partition 3} {offset 0}]",
			fmt.Sprint(events[inspect.Applied].Facts()))
		assert.Equal(t, "[{consumer legacy} {bizType order}]", fmt.Sprint(events[inspect.Imported].Facts()))

		trace, err = view.Trace(ctx, "unknown")
		require.NoError(t, err)
		assert.Empty(t, trace.Events)
		for _, bad := range []string{"", strings.Repeat("x", oncemill.MaxBizIDBytes+1)} {
			_, err = view.Trace(ctx, bad)
			assert.ErrorContains(t, err, "a bizId has 1 to 255 bytes")
		}
	})
}

// A trace skips through the primary key while it has few prefixes, and then scans.
func TestTraceFindsEveryConsumerAndType(t *testing.T) {
	each(t, func(t *testing.T, _ *testdb.DB, s seed.Store, view inspect.Store) {
		made := 0
		for _, total := range []int{24, inspect.MaxEvents + 20} {
			var records []tables.StoredRecord
			for ; made < total; made++ {
				k := oncemill.Key{Consumer: fmt.Sprint("c", made/3), BizType: []string{"", "a", "\xff"}[made%3], BizID: "A"}
				records = append(records, tables.StoredRecord{Record: tables.Record{Key: k}, Token: 1})
			}
			copyRecords(t, s, records...)
			trace, err := view.Trace(t.Context(), "A")
			require.NoError(t, err)
			distinct := map[string]bool{}
			for _, e := range trace.Events {
				distinct[fmt.Sprint(e.Consumer, e.BizType)] = true
			}
			assert.Len(t, distinct, min(total, inspect.MaxEvents))
			assert.Equal(t, total > inspect.MaxEvents, trace.Truncated)
		}
	})
}
