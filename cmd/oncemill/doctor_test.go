package main

import (
	"database/sql"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

// findings gives a line for each finding, and sees that all but the good ones have a fix.
func findings(c cli, code int, args ...string) string {
	c.t.Helper()
	var lines strings.Builder
	for _, item := range c.json(code, append([]string{"doctor"}, args...)...)["findings"].([]any) {
		f := item.(map[string]any)
		fix, _ := f["fix"].(string)
		assert.Equal(c.t, f["level"] == "ok", fix == "", f)
		lines.WriteString(f["level"].(string) + " " + f["check"].(string) + ": " + f["detail"].(string) + " => " + fix + "\n")
	}
	return lines.String()
}

func TestDoctorFindsEachFault(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c := on(t, db)
		assert.Regexp(t, "fail schema: .* => run oncemill migrate", findings(c, exitUnhealthy))
		st := db.Store(store.Config{})
		insertRow(db, "orders", "A", "{}", "")
		assert.Regexp(t, "^(ok .*\n){12}warn broker: not checked.*\n$", findings(c, exitOK, "--max-lag", "1d"))
		assert.Contains(t, findings(c, exitUnhealthy, "-c", writeFile(t, "database: {shards: 4}")), "the configuration says 4 shards")

		backdate(db, "outbox_message")
		assert.Regexp(t, "fail outbox: stalled: 1 pending row.* => start a relay", findings(c, exitUnhealthy))
		db.MustExec("UPDATE outbox_message SET last_error = ?", []byte("no route"))
		assert.Regexp(t, "fail outbox: .*failed with: no route", findings(c, exitUnhealthy))
		db.MustExec("UPDATE outbox_message SET state = 2")
		insertRow(db, "orders", "A", "{}", "")
		backdate(db, "outbox_message")
		assert.Regexp(t, "fail outbox: stalled.* => replay or discard the parked rows", findings(c, exitUnhealthy))
		db.MustExec("DELETE FROM outbox_message WHERE state = 0")
		park(t, st, keyOf("stock", "B"), "orders", "broken", nil)
		assert.Regexp(t, "warn outbox: 1 parked row.*\nwarn dead letters: 1 dead letter", findings(c, exitOK))

		for _, damage := range map[string][][2]string{
			testdb.MySQL: {
				{"ALTER TABLE idempotent_record DROP PRIMARY KEY", "no unique key.* => .*CREATE UNIQUE INDEX"},
				{"ALTER TABLE idempotent_record MODIFY biz_id VARCHAR(255) COLLATE utf8mb4_general_ci NOT NULL", "utf8mb4_general_ci.* => make it binary"},
				{"ALTER TABLE idempotent_record ENGINE=MyISAM", "MyISAM.* => .*ENGINE=InnoDB"},
			},
			testdb.Postgres: {
				{"ALTER TABLE idempotent_record DROP CONSTRAINT uk_biz_type_biz_id", "no unique key.* => .*CREATE UNIQUE INDEX"},
				{"ALTER TABLE idempotent_record SET UNLOGGED", "unlogged.* => .*SET LOGGED"},
			},
			testdb.SQLite: {
				{"CREATE UNIQUE INDEX narrow ON idempotent_record (biz_id)", "narrow.* => drop it"},
				{"DROP TABLE idempotent_record", "missing => .*oncemill migrate --print"},
			},
		}[db.Kind] {
			db.MustExec(damage[0])
			assert.Regexp(t, "fail tables: table idempotent_record: .*"+damage[1], findings(c, exitUnhealthy))
		}
		c.ok("dead", "list") // reading goes on, and writing is refused
		c.exits(exitFailed, "dead", "replay", "d1")

		db.MustExec("UPDATE oncemill_meta SET value = 99 WHERE name = 'version'")
		assert.Regexp(t, "fail schema: .*version 99.* => upgrade", findings(c, exitUnhealthy))
		assert.Contains(t, c.exits(exitFailed, "stats").err, "upgrade this program")
	})
}

func TestDoctorFindsUnsafeDurability(t *testing.T) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) {
		db := testdb.New(t, testdb.Postgres)
		db.Store(store.Config{})
		unsafe := cli{t: t, always: []string{"--db", testdb.WithOption(t, db.URL, "synchronous_commit", "off")}}
		assert.Contains(t, findings(unsafe, exitUnhealthy), "fail durability: synchronous_commit is off")

		replica := cli{t: t, always: []string{"--db", testdb.WithOption(t, db.URL, "default_transaction_read_only", "on")}}
		assert.Contains(t, findings(replica, exitOK), "warn durability: the connection is read-only")
		replica.ok("stats")
	})
	t.Run("mysql", func(t *testing.T) {
		server := testenv.Reserve(t, testenv.MySQL)
		server.Configure("innodb_flush_log_at_trx_commit=2")
		server.Start()
		assert.Contains(t, findings(cli{t: t}, exitUnhealthy, "--db", server.URL()), "fail durability: innodb_flush_log_at_trx_commit is not 1")
	})
	t.Run("sqlite", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "own.db")
		own, err := sql.Open("sqlite", path)
		require.NoError(t, err)
		defer own.Close()
		_, err = own.Exec("CREATE TABLE t (a)")
		require.NoError(t, err)
		assert.Contains(t, findings(cli{t: t}, exitUnhealthy, "--db", "sqlite:"+path), "warn durability: the file has no write-ahead log")
	})
}

func TestDoctorOnServersThatDoNotAnswer(t *testing.T) {
	t.Parallel()
	dbProxy, dbURL := testenv.Proxy(t, testenv.URL(t, testenv.MySQL))
	brokerProxy, brokerURL := testenv.Proxy(t, testenv.URL(t, testenv.RabbitMQ))
	dbProxy.Stall()
	brokerProxy.Stall()
	assert.Regexp(t, "^fail database: cannot connect.*\nfail broker: cannot connect",
		findings(cli{t: t}, exitUnhealthy, "--db", dbURL, "--broker", brokerURL, "--timeout", "300ms"))
}

// textbook makes the table that most teams start with.
func textbook(db *testdb.DB, name, more string) {
	id := map[string]string{testdb.MySQL: "BIGINT AUTO_INCREMENT", testdb.Postgres: "bigserial", testdb.SQLite: "INTEGER"}[db.Kind]
	collation := map[string]string{testdb.MySQL: "CHARACTER SET utf8mb4", testdb.SQLite: "COLLATE NOCASE"}[db.Kind]
	db.MustExec("CREATE TABLE " + name + " (id " + id + " PRIMARY KEY, biz_type VARCHAR(32) NOT NULL, biz_id VARCHAR(64) " +
		collation + " NOT NULL, " + more + ")")
}

func TestDoctorExplainsAnExistingTable(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c := on(t, db)
		textbook(db, "idempotent_record", "UNIQUE (biz_type, biz_id)")
		got := findings(c, exitUnhealthy)
		assert.Contains(t, got, "a hand-made table has the name idempotent_record")
		assert.Contains(t, got, "seems to name no consumer")
		assert.Regexp(t, map[string]string{
			testdb.MySQL:    `ignores case, accents(?s:.*)cuts an id at 64 characters(?s:.*)secondary index`,
			testdb.Postgres: `more than 64 characters is refused(?s:.*)refuses NUL`,
			testdb.SQLite:   `ignores case, so`,
		}[db.Kind], got)
		assert.Contains(t, c.exits(exitFailed, "migrate").err, "rename it or set --table-prefix")

		textbook(db, "timed", "run_at TIMESTAMP NULL, UNIQUE (biz_id, run_at)")
		assert.Regexp(t, `run_at .* may be NULL(?s:.*)rounding merges`, findings(c, exitUnhealthy, "--table", "timed"))
		textbook(db, "keyless", "note INT")
		assert.Contains(t, findings(c, exitUnhealthy, "--table", "keyless"), "no unique key covers")
		assert.Contains(t, findings(c, exitUnhealthy, "--table", "absent"), "there is no table absent")

		binary := map[string]string{testdb.MySQL: "VARBINARY(255)", testdb.Postgres: "bytea", testdb.SQLite: "BLOB"}[db.Kind]
		db.MustExec("CREATE TABLE sound (consumer " + binary + " NOT NULL, ref " + binary + " NOT NULL, PRIMARY KEY (consumer, ref))")
		assert.Contains(t, findings(c, exitOK, "--table", "sound", "--id-column", "ref"), "ok table: sound has a sound unique key")
	})
}
