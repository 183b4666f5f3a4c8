package tables_test

import (
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

// searcher drives one relay's searches on PostgreSQL, by a clock of its own.
type searcher struct {
	t      *testing.T
	db     *testdb.DB
	table  *tables.Outbox
	finder *tables.OutboxSearch
	clock  time.Time
}

func newSearcher(t *testing.T) *searcher {
	t.Parallel()
	db := testdb.New(t, testdb.Postgres)
	table := engine.Of(db.Store(store.Config{})).Tables().Outbox
	db.MustExec("ALTER TABLE outbox_message SET (autovacuum_enabled = off)")
	return &searcher{t, db, table, table.NewSearch(), time.Now()}
}

func (s *searcher) add(x dbconn.StdExecer, keys ...string) {
	rows := make([]tables.OutboxRow, len(keys))
	for i, key := range keys {
		rows[i] = tables.OutboxRow{Topic: "t", OrderingKey: key, Metadata: []byte("{}")}
	}
	require.NoError(s.t, s.table.Insert(s.t.Context(), dbconn.FromExecer(x), rows))
}

// rise lets the floor rise, and sweep.
func (s *searcher) rise() {
	s.clock = s.clock.Add(time.Hour)
	require.NoError(s.t, s.finder.RaiseFloor(s.t.Context(), s.clock))
}

func (s *searcher) search() []tables.OutboxCandidate {
	due, err := s.finder.Due(s.t.Context(), 5000, nil)
	require.NoError(s.t, err)
	held, _, err := s.finder.Held(s.t.Context(), "", 5000)
	require.NoError(s.t, err)
	found := slices.Concat(due, held)
	require.NoError(s.t, s.finder.FindPredecessors(s.t.Context(), found))
	return found
}

// after gives, for each row that is found, the row that must go first.
func (s *searcher) after() map[int64]int64 {
	after := map[int64]int64{}
	for _, c := range s.search() {
		after[c.ID] = c.Predecessor
	}
	return after
}

// send takes rows out of the table, as a relay that has published them.
func (s *searcher) send(rows []tables.OutboxCandidate) {
	var ids []int64
	for _, c := range rows {
		ids = append(ids, c.ID)
	}
	require.NoError(s.t, s.table.Hold(s.t.Context(), ids))
	lease, _, err := s.table.Lease(s.t.Context(), ids, time.Hour)
	require.NoError(s.t, err)
	require.NoError(s.t, lease.Delete(s.t.Context(), ids))
}

// settle waits until the rows so far are older than the floor's allowance for a statement that has just begun.
func (s *searcher) settle() { s.db.MustExec("SELECT pg_sleep(0.06)") }

func TestSearchesDoNotStepOverRowsThatAReaderKeeps(t *testing.T) {
	const rounds, each = 9, 500
	s := newSearcher(t)
	reader, err := s.db.With().BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	require.NoError(t, err)
	defer func() { _ = reader.Rollback() }()
	_, err = reader.Exec("SELECT * FROM ledger")
	require.NoError(t, err)

	s.db.SetMaxOpenConns(1)
	entriesRead := func() (n int) {
		s.db.MustExec("SELECT pg_stat_force_next_flush()")
		require.NoError(t, s.db.QueryRow(`SELECT sum(idx_tup_read) + pg_stat_get_tuples_returned(relid) FROM pg_stat_user_indexes
			WHERE relid = 'outbox_message'::regclass GROUP BY relid`).Scan(&n))
		return n
	}
	keys := make([]string, each)
	for i := range keys {
		keys[i] = fmt.Sprint(i % 10)
	}
	var costs []int
	for range rounds {
		s.add(s.db, keys...)
		before := entriesRead()
		found := s.search()
		costs = append(costs, entriesRead()-before)
		require.Len(t, found, each)
		s.send(found)
		s.settle()
		s.rise()
	}
	require.Positive(t, costs[0])
	require.Less(t, costs[rounds-1], 2*costs[0], "index entries read in each round: %v", costs)
}

func TestTheFloorWaitsForATransactionThatCommitsLate(t *testing.T) {
	s := newSearcher(t)
	late, err := s.db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer func() { _ = late.Rollback() }()
	s.add(late, "k")
	for range 3 {
		s.add(s.db, "other")
		s.send(s.search())
		s.settle()
		s.rise()
	}
	require.NoError(t, late.Commit())
	s.add(s.db, "k")
	want := map[int64]int64{1: 0, 5: 1}
	require.Equal(t, want, s.after())
	s.rise()
	require.Equal(t, want, s.after())
}

func TestRowsBelowTheFloorAreFoundInOrder(t *testing.T) {
	s := newSearcher(t)
	s.add(s.db, "delayed", "a", "b", "c")
	s.db.MustExec("UPDATE outbox_message SET is_delayed = 1, due_at = now() + interval '1 day' WHERE id = 1")
	s.send(s.search())
	s.settle()
	s.rise()
	require.Empty(t, s.after())

	for _, change := range []string{"due_at = '2001-01-01'", "due_at = '-infinity'", "state = 1"} {
		s.db.MustExec("UPDATE outbox_message SET " + change)
		s.rise()
		require.Equal(t, map[int64]int64{1: 0}, s.after(), change)
	}

	// A restore takes the ids back.
	s.db.MustExec("TRUNCATE outbox_message RESTART IDENTITY")
	s.add(s.db, "k", "k")
	require.Equal(t, map[int64]int64{1: 0, 2: 1}, s.after())
	s.add(s.db, "k", "k", "k", "k")
	s.db.MustExec("UPDATE outbox_message SET state = 2 WHERE id < 5")
	require.Equal(t, map[int64]int64{5: tables.UnknownPredecessor, 6: tables.UnknownPredecessor}, s.after())
}
