package kept_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestHistory(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := seed.New(t, db, store.Config{})
		ctx, messages, history := store.WithActor(t.Context(), "ann"), kept.Of(s.Engine), s.Engine.Tables().History
		told := func(entries []tables.HistoryEntry, err error) (lines []string) {
			require.NoError(t, err)
			for _, e := range slices.Backward(entries) {
				lines = append(lines, fmt.Sprintf("%s|%v|%s|%s", e.Kind, e.Key, e.Actor, e.Detail))
			}
			return lines
		}
		m := func(id string) seed.Message {
			return seed.Message{Consumer: "stock", BizID: id, Topic: "orders", Error: "boom", Metadata: map[string]string{"executeTime": "7"}}
		}

		letter := s.Dead(m("letter"))
		require.NoError(t, messages.Do(ctx, kept.Replay, letter))
		require.Error(t, messages.Do(ctx, kept.ReplayAsNew, letter), "a refused action leaves no entry")
		require.NoError(t, messages.Do(ctx, kept.Discard, letter))
		require.ErrorIs(t, messages.Do(ctx, kept.Discard, letter), tables.ErrNotFound)
		assert.Equal(t, []string{
			"parked|{stock order letter 0}||boom", "replayed|{stock order letter 0}|ann|d1", "discarded|{stock order letter 0}|ann|d1",
		}, told(history.OfID(ctx, "letter", 9)))

		retried, dropped := s.Refused(m("row")), s.Refused(m("row"))
		require.NoError(t, messages.Do(ctx, kept.Replay, retried))
		require.NoError(t, messages.Do(ctx, kept.Discard, dropped))
		assert.Equal(t, []string{"replayed|{ order row 7}|ann|" + retried.String(), "discarded|{ order row 7}|ann|" + dropped.String()},
			told(history.OfID(ctx, "row", 9)))

		waiting := s.Waiting(m("waiting"), tables.Retry{Pause: time.Hour})
		require.NoError(t, messages.Do(ctx, kept.RunNow, waiting))
		require.NoError(t, messages.Do(t.Context(), kept.ParkWaiting, waiting))
		lines := told(history.OfID(ctx, "waiting", 9))
		require.Len(t, lines, 2)
		assert.Equal(t, "run now|{stock order waiting 0}|ann|w1", lines[0])
		assert.Contains(t, lines[1], "parked by hand|{stock order waiting 0}|program kept.test on ")

		require.NoError(t, s.Engine.Tables().Consumers.Add(ctx, tables.Consumer{Name: "stock"}))
		for _, paused := range []bool{true, true, false} {
			_, err := consumers.SetPaused(ctx, s.Engine, "stock", paused)
			require.NoError(t, err)
		}
		assert.Equal(t, []string{"paused|{stock   0}|ann|", "resumed|{stock   0}|ann|"}, told(history.Pauses(ctx, "stock", 9)))

		for n := range 1000 {
			messages.NoteFailure(ctx, oncemill.Key{Consumer: "stock", BizID: "outage"}, "orders", tables.Retry{Failures: n}, tables.Retry{Failures: n + 1})
		}
		assert.Len(t, told(history.OfID(ctx, "outage", 99)), 8+6, "the first 8, and then 16 to 512")

		merge, err := consumers.PlanMerge(ctx, s.Engine, "stock", "stores")
		require.NoError(t, err)
		require.NoError(t, merge.Run(ctx))
		assert.Contains(t, told(history.OfID(ctx, "letter", 9)), "discarded|{stores order letter 0}|ann|d1")

		db.MustExec("UPDATE oncemill_history SET happened_at = 1 WHERE biz_id = ?", []byte("letter"))
		_, err = s.Prune(ctx, store.Retention{})
		require.NoError(t, err)
		assert.Empty(t, told(history.OfID(ctx, "letter", 9)))
		assert.Len(t, told(history.OfID(ctx, "row", 9)), 2)

		// With no history to write to, a message is still parked, but none is discarded.
		db.MustExec("DROP TABLE oncemill_history")
		letter = s.Dead(m("unnoted"))
		require.ErrorContains(t, messages.Do(ctx, kept.Discard, letter), "oncemill_history")
		_, err = s.Engine.Tables().DeadLetters.Kept.Get(ctx, letter.ID, tables.Summary)
		require.NoError(t, err)
	})
}
