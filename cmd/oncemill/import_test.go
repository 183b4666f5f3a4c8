package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func TestImportedKeysAreNotAppliedAgain(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, st := on(t, db), db.Store(store.Config{Shards: 2})
		textbook(db, "processed", "status VARCHAR(8) NOT NULL, UNIQUE (biz_type, biz_id)")
		rows := []string{"('orders', 'half', 'BUSY')", "('orders', '', 'DONE')", "('orders', 'café ☕', 'DONE')"}
		for i := range 1100 { // more than one chunk
			rows = append(rows, fmt.Sprintf("('orders', 'A-%d', 'DONE')", i))
		}
		db.MustExec("INSERT INTO processed (biz_type, biz_id, status) VALUES " + strings.Join(rows, ","))
		line := func(more string) []string { return strings.Fields("import --table processed --consumer stock " + more) }

		assert.Contains(t, c.exits(exitFailed, line("--yes")...).err, "--where status=VALUE")
		assert.Contains(t, c.exits(exitFailed, line("--yes --id-column nope")...).err, "one of biz_id, biz_type, id, status")
		assert.Contains(t, c.exits(exitFailed, line("--yes --where status=DONE")...).err, "no usable key in 1 row")
		c.exits(exitNotFound, line("--yes --where status=done")...)
		const done = "--where status=DONE --skip-invalid "
		c.exits(exitUsage, line(done)...)
		assert.Contains(t, c.ok(line(done+"--dry-run")...), "Would import 1,101 rows")
		require.EqualValues(t, 0, c.json(exitOK, "stats")["records"])

		apply(t, st, keyOf("stock", "A-5"))
		assert.EqualValues(t, 1100, c.json(exitOK, line(done+"--yes")...)["imported"])
		assert.Contains(t, c.typing("y\n").ok(line(done)...), "Imported 0 new keys")
		assert.Equal(t, []any{"imported"}, c.json(exitOK, "trace", "A-7").each("events", "state"))
		assert.Equal(t, []any{"applied"}, c.json(exitOK, "trace", "A-5").each("events", "state"))

		guard, err := middleware.NewGuard(st, middleware.Config{Consumers: map[string]string{"": "stock"}, ParkMismatches: true})
		require.NoError(t, err)
		handle := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, db.Effect(msg.Context(), msg.UUID) })
		for _, id := range []string{"A-0", "A-1099", "café ☕", "half", "A-1100"} {
			msg := message.NewMessage(id, []byte("any payload"))
			msg.Metadata.Set(oncemill.MetadataBizType, "orders")
			_, err := handle(msg)
			require.NoError(t, err)
		}
		assert.Equal(t, testdb.Once("half", "A-1100"), db.Ledger())
	})
}

func TestImportFromAnotherDatabase(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, old *testdb.DB) {
		db := testdb.New(t, testdb.SQLite)
		c, st := on(t, db), db.Store(store.Config{})
		old.MustExec("CREATE TABLE tasks (order_no BIGINT, run_ms BIGINT, run_at TIMESTAMP NULL, code CHAR(8))")
		old.MustExec("INSERT INTO tasks (order_no, run_ms, code) VALUES (9007199254740993, 5, 'ab'), (9007199254740993, 5, 'ab'), (7, NULL, 'ab')")
		line := func(more string) []string {
			return append(strings.Fields("import --yes --table tasks --consumer stock --biz-type orders "+
				"--ignore-column order_no,run_ms,run_at,code "+more), "--from", old.URL)
		}
		assert.Contains(t, c.exits(exitFailed, line("--id-column order_no --time-column run_at")...).err, "Unix milliseconds")
		assert.EqualValues(t, 2, c.json(exitOK, line("--id-column order_no --time-column run_ms")...)["imported"])
		assert.EqualValues(t, 1, c.json(exitOK, line("--id-column code")...)["imported"])

		timed := keyOf("stock", "9007199254740993")
		assert.True(t, apply(t, st, timed))
		timed.ExecuteTime = 5
		for _, key := range []oncemill.Key{timed, keyOf("stock", "7"), keyOf("stock", "ab")} {
			assert.False(t, apply(t, st, key), key)
		}
	})
}

func TestImportWarnsOfIDsThatMySQLMayHaveChanged(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.MySQL)
	db.MustExec("CREATE TABLE old (short VARCHAR(4) CHARACTER SET latin1, padded BINARY(8), exact VARBINARY(8))")
	db.MustExec("INSERT IGNORE INTO old VALUES ('A-1042', 'A-1042', 'A-1042')")
	warnings := func(column string) string {
		return fmt.Sprint(on(t, db).json(exitOK, "import", "--dry-run", "--table=old", "--consumer=stock", "--biz-type=orders",
			"--ignore-column=short,padded,exact", "--id-column", column)["warnings"])
	}
	assert.Regexp(t, "if one was cut.*ignores case", warnings("short"))
	assert.Contains(t, warnings("padded"), "pads them with NUL")
	assert.Equal(t, "[]", warnings("exact"))
}

func TestImportTakesNoRowThatAColumnSetsApart(t *testing.T) {
	t.Parallel()
	const shared = "CREATE TABLE inbox (consumer VARCHAR(8), biz_id VARCHAR(8)); "
	for name, c := range map[string]struct{ kind, ddl, column string }{
		"mixed case":     {testdb.Postgres, `CREATE TABLE inbox ("Status" text, biz_id text PRIMARY KEY)`, "Status"},
		"no key":         {testdb.SQLite, shared + "CREATE INDEX k ON inbox (biz_id)", "consumer"},
		"partial key":    {testdb.SQLite, shared + "CREATE UNIQUE INDEX k ON inbox (consumer, biz_id) WHERE biz_id <> ''", "consumer"},
		"expression key": {testdb.Postgres, shared + "CREATE UNIQUE INDEX k ON inbox (consumer, lower(biz_id))", "consumer"},
		"prefix key":     {testdb.MySQL, shared + "CREATE UNIQUE INDEX k ON inbox (consumer, biz_id(4))", "consumer"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testdb.New(t, c.kind)
			cli, st := on(t, db), db.Store(store.Config{})
			for statement := range strings.SplitSeq(c.ddl+"; INSERT INTO inbox VALUES ('this', 'A'), ('other', 'B')", "; ") {
				db.MustExec(statement)
			}
			line := strings.Fields("import --yes --table inbox --consumer stock --biz-type orders")
			assert.Contains(t, cli.exits(exitFailed, line...).err, "--where "+c.column+"=VALUE")
			cli.ok(append(line, "--where", c.column+"=this")...)
			assert.False(t, apply(t, st, keyOf("stock", "A")))
			assert.True(t, apply(t, st, keyOf("stock", "B")))
		})
	}
}

func TestImportWarnsOfKeysThatNoMessageWillMatch(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	db.MustExec("CREATE TABLE inbox (biz_type text, biz_id text PRIMARY KEY, at int)")
	db.MustExec("INSERT INTO inbox VALUES ('orders', 'A', 1790000000), (NULL, 'B', 1790000000000), ('', 'C', 0)")
	out := on(t, db).ok("import", "--dry-run", "--table=inbox", "--consumer=stock", "--time-column=at")
	assert.Contains(t, out, "Warning: 2 keys with no bizType")
	assert.Contains(t, out, "Warning: 1 key with an executeTime before 1973")
}
