package tables_test

import (
	"context"
	"fmt"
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

func init() { testdb.AlsoOnMariaDB() }

// waitingTable is the table of one consumer, named stock.
type waitingTable struct {
	*tables.Waiting
	t      *testing.T
	engine *engine.Engine
}

func eachWaitingTable(t *testing.T, test func(t *testing.T, w waitingTable), kinds ...string) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		e := engine.Of(db.Store(store.Config{}))
		test(t, waitingTable{e.Tables().Waiting, t, e})
	}, kinds...)
}

func (w waitingTable) add(bizID string, keyHash int64, r tables.Retry) {
	require.NoError(w.t, w.Add(w.t.Context(), tables.WaitingRow{
		LetterKey: []byte(bizID), Key: oncemill.Key{Consumer: "stock", BizID: bizID}, KeyHash: keyHash, Retry: r,
	}))
}

func (w waitingTable) removeLeased(row tables.WaitingRow) error {
	return w.engine.InTx(w.t.Context(), func(ctx context.Context, tx *engine.Tx) error { return w.RemoveLeased(ctx, tx, row) })
}

func (w waitingTable) lease(length time.Duration) (rows []tables.WaitingRow, bizIDs []string) {
	_, ids, err := w.Lease(w.t.Context(), "stock", 10, length)
	require.NoError(w.t, err)
	for _, id := range ids {
		row, err := w.Load(w.t.Context(), nil, id)
		require.NoError(w.t, err)
		rows, bizIDs = append(rows, row), append(bizIDs, row.Key.BizID)
	}
	return rows, bizIDs
}

func (w waitingTable) due() []string {
	_, bizIDs := w.lease(time.Hour)
	return bizIDs
}

func TestOnlyTheFirstRowOfAKeyComesDue(t *testing.T) {
	eachWaitingTable(t, func(t *testing.T, w waitingTable) {
		ctx := t.Context()
		w.add("first", 1, tables.Retry{})
		w.add("second", 1, tables.Retry{Behind: true})
		w.add("first", 1, tables.Retry{Behind: true})
		w.add("early", 2, tables.Retry{Early: true, Pause: time.Hour})

		states, err := w.KeyStates(ctx, "stock", []int64{1, 2, 3})
		require.NoError(t, err)
		assert.Equal(t, map[int64]tables.KeyState{1: tables.KeyHeld, 2: tables.KeyEarly}, states)
		next, err := w.NextDue(ctx, []string{"stock", "points"})
		require.NoError(t, err)
		assert.Equal(t, map[string]time.Duration{"stock": 0}, next)

		rows, bizIDs := w.lease(time.Hour)
		require.Equal(t, []string{"first"}, bizIDs, "a repeat leaves its row as it was")
		woke, err := w.Advance(ctx, "stock", 1)
		require.NoError(t, err)
		assert.False(t, woke)

		require.NoError(t, w.removeLeased(rows[0]))
		assert.Empty(t, w.due())
		stranded, _, err := w.Stranded(ctx, "stock", 0)
		require.NoError(t, err)
		assert.Equal(t, []int64{1}, stranded)
		_, err = w.Advance(ctx, "stock", 1)
		require.NoError(t, err)
		_, err = w.WakeEarly(ctx, "stock", 2)
		require.NoError(t, err)
		assert.Equal(t, []string{"second", "early"}, w.due())
	})
}

func TestALeaseThatHasEndedChangesNothing(t *testing.T) {
	eachWaitingTable(t, func(t *testing.T, w waitingTable) {
		ctx := t.Context()
		w.add("A", 1, tables.Retry{})
		lost, _ := w.lease(0)
		for range 2 {
			spared, _ := w.lease(0)
			require.Empty(t, spared, "its holder gets time to show that it is alive")
			require.NoError(t, w.Renew(ctx, []int64{lost[0].Token}, 0))
		}
		w.lease(0)
		taken, _ := w.lease(0)
		require.NoError(t, w.Renew(ctx, []int64{taken[0].Token}, time.Hour))

		require.NoError(t, w.Reschedule(ctx, lost[0], tables.Retry{Attempts: 9}))
		require.ErrorIs(t, w.removeLeased(lost[0]), tables.ErrNotFound)
		assert.Empty(t, w.due())

		require.NoError(t, w.Reschedule(ctx, taken[0], tables.Retry{Attempts: 1, Failures: 2, Error: "refused"}))
		again, _ := w.lease(0)
		require.Len(t, again, 1)
		again[0].Retry.Pause = 0
		assert.Equal(t, tables.Retry{Attempts: 1, Failures: 2, Error: "refused"}, again[0].Retry)
	})
}

func TestThePollerPassesOverARowWhoseHandlerIsRunning(t *testing.T) {
	eachWaitingTable(t, func(t *testing.T, w waitingTable) {
		w.add("running", 1, tables.Retry{})
		rows, _ := w.lease(0)
		w.add("other", 2, tables.Retry{})
		require.NoError(t, w.engine.InTx(t.Context(), func(ctx context.Context, tx *engine.Tx) error {
			require.NoError(t, w.Remove(ctx, tx, rows[0]))
			require.NoError(t, w.Renew(t.Context(), []int64{rows[0].Token}, time.Hour))
			assert.Equal(t, []string{"other"}, w.due())
			return nil
		}))
	}, testdb.Postgres, testdb.MySQL)
}

func TestStrandedRowsAreFoundOnEveryPage(t *testing.T) {
	eachWaitingTable(t, func(t *testing.T, w waitingTable) {
		for i := range 510 {
			w.add(fmt.Sprint(i), int64(i/2), tables.Retry{Behind: i%2 == 1 || i == 0 || i == 508})
		}
		first, next, err := w.Stranded(t.Context(), "stock", 0)
		require.NoError(t, err)
		second, end, err := w.Stranded(t.Context(), "stock", next)
		require.NoError(t, err)
		assert.Equal(t, []int64{0, 254}, append(first, second...))
		assert.Zero(t, end)
	}, testdb.SQLite)
}
