package outboxdb_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/outboxdb"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

// MySQL counts the index entries that a session reads.
func TestAClaimDoesNotReadAKeysBacklog(t *testing.T) {
	const backlog = 3000
	db := testdb.New(t, testdb.MySQL)
	db.SetMaxOpenConns(1)
	table := outboxdb.Of(engine.Of(db.Store(store.Config{})))
	rows := make([]outboxdb.Row, backlog)
	for i := range rows {
		rows[i] = outboxdb.Row{Topic: "t", Key: "k", Metadata: []byte("{}")}
	}
	require.NoError(t, table.Insert(t.Context(), dbconn.FromExecer(db), rows))
	db.MustExec("UPDATE outbox_message SET state = 1 WHERE id > 1")
	reads := func() (n int) {
		var name string
		require.NoError(t, db.QueryRow("SHOW SESSION STATUS LIKE 'Handler_read_next'").Scan(&name, &n))
		return n
	}

	before := reads()
	due, err := table.Due(t.Context(), 100, nil)
	require.NoError(t, err)
	held, _, err := table.Held(t.Context(), "", 100)
	require.NoError(t, err)
	found := slices.Concat(due, held)
	require.NoError(t, table.Link(t.Context(), found))
	require.Less(t, reads()-before, backlog/10)
	for _, c := range found {
		require.Equal(t, c.ID-1, c.After)
	}
	require.Greater(t, len(found), 1)
}
