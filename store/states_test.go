package store_test

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/testkit/testchild"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

// The table and its state column have reserved words for names.
var (
	orderStates = store.StatesConfig{Table: "order", StateColumn: "group", Moves: map[string][]string{
		"unpaid": {"paid", "cancelled"}, "paid": {"shipped", "cancelled"}, "shipped": {"done"},
	}}
	orderVersions = store.VersionsConfig{Table: "order"}
)

type orderBook struct {
	*testdb.DB
	store    *store.Store
	states   *store.States
	versions *store.Versions
	table    string
}

func newOrderBook(t *testing.T, db *testdb.DB, cfg store.Config) orderBook {
	t.Helper()
	q := map[bool]string{true: "`", false: `"`}[db.Kind == testdb.MySQL]
	b := orderBook{DB: db, store: db.Store(cfg), table: q + "order" + q}
	db.MustExec("CREATE TABLE IF NOT EXISTS " + b.table + " (id VARCHAR(40) PRIMARY KEY, " + q + "group" + q +
		" VARCHAR(20), version BIGINT NOT NULL, note VARCHAR(40), number BIGINT)")
	var err error
	b.states, err = b.store.States(t.Context(), orderStates)
	require.NoError(t, err)
	b.versions, err = b.store.Versions(t.Context(), orderVersions)
	require.NoError(t, err)
	return b
}

func (b orderBook) add(id string, state any) {
	b.MustExec("INSERT INTO "+b.table+" VALUES (?, ?, 1, NULL, 7)", id, state)
}

// move notes each move that it makes in the ledger.
func (b orderBook) move(id, to string) (moved bool, err error) {
	err = b.store.InTx(context.Background(), func(ctx context.Context) error {
		if moved, err = b.states.Move(ctx, id, to); !moved {
			return err
		}
		return b.Effect(ctx, id+" "+to)
	})
	return moved && err == nil, err
}

func (b orderBook) update(id string, version int64, set map[string]any) error {
	return b.store.InTx(context.Background(), func(ctx context.Context) error { return b.versions.Update(ctx, id, version, set) })
}

func TestStatesAndVersions(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		b := newOrderBook(t, db, store.Config{})
		t.Run("verdicts", func(t *testing.T) { checkMoveVerdicts(t, b) })
		t.Run("names", func(t *testing.T) { checkUserTableNames(t, b) })
		t.Run("versions", func(t *testing.T) { checkVersionVerdicts(t, b) })
		t.Run("column types", func(t *testing.T) { checkColumnTypes(t, b) })
		t.Run("SIGKILL", func(t *testing.T) { checkKilledMover(t, b) })
		t.Run("race", func(t *testing.T) { checkRacingMoves(t, b, "race") })
		t.Run("race at repeatable read", func(t *testing.T) {
			checkRacingMoves(t, newOrderBook(t, db, store.Config{Isolation: sql.LevelRepeatableRead}), "snapshot")
		})
	})
}

func checkMoveVerdicts(t *testing.T, b orderBook) {
	for i, c := range []struct {
		from  any
		to    string
		moved bool
		err   error
	}{
		{"unpaid", "paid", true, nil},
		{"paid", "cancelled", true, nil},
		{"paid", "paid", false, nil},
		{"done", "paid", false, nil},
		{"cancelled", "unpaid", false, nil},
		{"unpaid", "shipped", false, store.ErrTooEarly},
		{"shipped", "cancelled", false, store.ErrIllegalMove},
		{"cancelled", "paid", false, store.ErrIllegalMove},
		{"unpaid", "' OR ''='", false, store.ErrIllegalMove},
		{"UNPAID", "paid", false, store.ErrIllegalMove},
		{nil, "paid", false, store.ErrIllegalMove},
	} {
		id := "it's?" + strconv.Itoa(i)
		b.add(id, c.from)
		moved, err := b.move(id, c.to)
		assert.Equal(t, c.moved, moved, c)
		assert.ErrorIs(t, err, c.err, c)
		assert.Equal(t, errors.Is(err, store.ErrIllegalMove), oncemill.IsPermanent(err), c)
		assert.NotErrorIs(t, err, oncemill.ErrUnavailable, c)
		if c.moved {
			moved, err = b.move(id, c.to)
			assert.False(t, moved)
			assert.NoError(t, err)
		}
	}
	_, err := b.move("' OR ''='", "paid")
	assert.ErrorIs(t, err, store.ErrNoRow)
	assert.False(t, oncemill.IsPermanent(err))
	_, err = b.states.Move(t.Context(), "1", "paid")
	assert.ErrorIs(t, err, store.ErrNoTx)
}

func checkUserTableNames(t *testing.T, b orderBook) {
	for want, change := range map[string]func(*store.StatesConfig){
		"Table":       func(c *store.StatesConfig) { c.Table = "a.b.c" },
		"IDColumn":    func(c *store.StatesConfig) { c.IDColumn = "id`\"" },
		"StateColumn": func(c *store.StatesConfig) { c.StateColumn = "a; --" },
		"are both":    func(c *store.StatesConfig) { c.StateColumn = "ID" },
		"absent":      func(c *store.StatesConfig) { c.Table = "absent" },
		"misspelt":    func(c *store.StatesConfig) { c.StateColumn = "misspelt" },
		"Moves":       func(c *store.StatesConfig) { c.Moves = nil },
	} {
		cfg := orderStates
		change(&cfg)
		_, err := b.store.States(t.Context(), cfg)
		assert.ErrorContains(t, err, want)
	}

	schema := "main"
	if query, ok := map[string]string{testdb.Postgres: "SELECT current_schema()", testdb.MySQL: "SELECT DATABASE()"}[b.Kind]; ok {
		require.NoError(t, b.QueryRow(query).Scan(&schema))
	}
	cfg := orderStates
	cfg.Table, cfg.IDColumn = schema+".order", "number"
	byNumber, err := b.store.States(t.Context(), cfg)
	require.NoError(t, err)
	b.add("twin-1", "unpaid")
	b.add("twin-2", "unpaid")
	assert.ErrorContains(t, b.store.InTx(t.Context(), func(ctx context.Context) error {
		_, err := byNumber.Move(ctx, 7, "paid")
		return err
	}), "must be unique")
}

// checkColumnTypes also has ids that MySQL would convert into another row's.
func checkColumnTypes(t *testing.T, b orderBook) {
	state := map[string]string{testdb.SQLite: "TEXT", testdb.Postgres: "phase", testdb.MySQL: "ENUM('new', 'paid')"}[b.Kind]
	if b.Kind == testdb.Postgres {
		b.MustExec("CREATE TYPE phase AS ENUM ('new', 'paid')")
	}
	b.MustExec("CREATE TABLE typed (id BIGINT PRIMARY KEY, code VARCHAR(20) UNIQUE, status " + state + ")")
	move := func(column string, id any) (moved bool, err error) {
		states, err := b.store.States(t.Context(), store.StatesConfig{Table: "typed", IDColumn: column, Moves: map[string][]string{"new": {"paid"}}})
		require.NoError(t, err)
		err = b.store.InTx(t.Context(), func(ctx context.Context) (err error) {
			moved, err = states.Move(ctx, id, "paid")
			return err
		})
		return moved, err
	}
	b.MustExec("INSERT INTO typed VALUES (0, '1234567890123456789', 'new'), (7, '7', 'paid')")
	for _, c := range []struct {
		column string
		id     any
	}{{"code", int64(1234567890123456790)}, {"id", "7abc"}, {"id", "abc"}} {
		_, err := move(c.column, c.id)
		assert.Error(t, err, c)
	}
	require.Equal(t, 1, b.Count("typed WHERE status = 'new'"))

	for i, id := range []any{0, "0", uint8(0), sql.NullInt64{Valid: true}} {
		moved, err := move("id", id)
		assert.NoError(t, err, id)
		assert.Equal(t, i == 0, moved, id)
	}
}

func checkVersionVerdicts(t *testing.T, b orderBook) {
	b.add("v", "unpaid")
	assert.ErrorIs(t, b.update("v", 2, nil), store.ErrTooEarly)
	assert.NoError(t, b.update("v", 1, map[string]any{"note": "it's?", "number": nil}))
	assert.ErrorIs(t, b.update("v", 1, map[string]any{"note": "late"}), store.ErrStaleVersion)
	assert.NoError(t, b.update("v", 2, nil))
	assert.ErrorIs(t, b.update("none", 1, nil), store.ErrNoRow)
	assert.True(t, oncemill.IsPermanent(b.update("v", math.MaxInt64, nil)))
	for _, column := range []string{"note = 1, number", "Version", "id", ""} {
		assert.True(t, oncemill.IsPermanent(b.update("v", 3, map[string]any{column: 1})), column)
	}
	assert.Equal(t, 1, b.Count(b.table+" WHERE id = 'v' AND version = 3 AND note = ? AND number IS NULL", "it's?"))
}

func checkRacingMoves(t *testing.T, b orderBook, id string) {
	b.add(id, "unpaid")
	var wg sync.WaitGroup
	updates := make(chan error, 12)
	for i := range cap(updates) {
		wg.Go(func() {
			testdb.Await(t, "the move's turn comes", func() bool {
				_, err := b.move(id, []string{"done", "shipped", "paid"}[i%3])
				if errors.Is(err, store.ErrTooEarly) {
					return false
				}
				assert.NoError(t, err)
				return true
			})
			updates <- b.update(id, 1, map[string]any{"number": i})
		})
	}
	wg.Wait()
	close(updates)
	for _, state := range []string{"paid", "shipped", "done"} {
		assert.Equal(t, 1, b.Ledger()[id+" "+state], state)
	}
	stale := 0
	for err := range updates {
		if err != nil && assert.ErrorIs(t, err, store.ErrStaleVersion) {
			stale++
		}
	}
	assert.Equal(t, cap(updates)-1, stale)
}

func init() {
	testchild.Role("mover", func(args []string) error {
		ctx := context.Background()
		db, dialect, err := dburl.Open(args[0])
		if err != nil {
			return err
		}
		st, err := store.New(ctx, db, dialect, store.Config{})
		if err != nil {
			return err
		}
		states, statesErr := st.States(ctx, orderStates)
		versions, versionsErr := st.Versions(ctx, orderVersions)
		if err := errors.Join(statesErr, versionsErr); err != nil {
			return err
		}
		return st.InTx(ctx, func(ctx context.Context) error {
			moved, err := states.Move(ctx, "killed", "paid")
			if err = errors.Join(err, versions.Update(ctx, "killed", 1, nil)); moved && err == nil {
				testchild.Hang()
			}
			return err
		})
	})
}

func checkKilledMover(t *testing.T, b orderBook) {
	b.add("killed", "unpaid")
	testchild.Start(t, "mover", b.URL)()
	moved, err := b.move("killed", "paid")
	require.NoError(t, err)
	assert.True(t, moved)
	assert.NoError(t, b.update("killed", 1, nil))
}
