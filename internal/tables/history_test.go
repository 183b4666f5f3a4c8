package tables_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestAttemptsPushOutOnlyOlderAttempts(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		history, key := engine.Of(db.Store(store.Config{})).Tables().History, oncemill.Key{Consumer: "stock", BizID: "A"}
		for _, kind := range []tables.HistoryKind{tables.HistoryReplayed, tables.HistoryDiscarded} {
			require.NoError(t, history.Add(t.Context(), tables.HistoryEntry{Kind: kind, Key: key, Detail: string(kind)}))
		}
		for i := range 6 {
			history.LimitAttemptsTo(2)
			history.NoteAttempt(t.Context(), tables.HistoryEntry{Kind: tables.HistoryFailed, Key: key, Detail: strconv.Itoa(i)})
		}
		entries, err := history.OfID(t.Context(), "A", 9)
		require.NoError(t, err)
		var left []string
		for _, e := range entries {
			left = append(left, e.Detail)
		}
		assert.Equal(t, []string{"5", "4", "discarded", "replayed"}, left)
	})
}
