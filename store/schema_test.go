package store_test

import (
	"database/sql"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

func openErr(t *testing.T, db *testdb.DB, cfg store.Config) error {
	t.Helper()
	_, err := db.TryStore(cfg)
	return err
}

func runScript(db *testdb.DB, script string) {
	for statement := range strings.SplitSeq(script, ";") {
		if strings.TrimSpace(statement) != "" {
			db.MustExec(statement)
		}
	}
}

func TestSeveralProcessesMigrateAtOnce(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		var wg sync.WaitGroup
		for range 6 {
			own := testdb.Open(t, db.URL)
			wg.Go(func() { assert.NoError(t, openErr(t, own, store.Config{})) })
		}
		wg.Wait()
		assert.Equal(t, 1, db.Count("oncemill_meta WHERE name = 'version' AND value = 1"))
	})
}

func TestPrintedSQLMakesAWorkingSchema(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		cfg := store.Config{TablePrefix: "a_prefix_of_full_length_", Shards: 2, SkipMigrations: true}
		require.ErrorContains(t, openErr(t, db, cfg), "the schema is version 0")
		script, err := store.MigrationSQL(db.Dialect, cfg, 0)
		require.NoError(t, err)
		runScript(db, script)
		assert.True(t, apply(t, db, db.Store(cfg), key("x")))
		assert.True(t, apply(t, db, db.Store(store.Config{}), key("x")), "another prefix is another store")
	})
}

func TestAMigrationThatWasCutShortIsFinished(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.SetMaxOpenConns(1) // a script is run in one session
		for prefix, cut := range map[string]func(string, string) int{"first_": strings.Index, "last_": strings.LastIndex} {
			cfg := store.Config{TablePrefix: prefix}
			script, err := store.MigrationSQL(db.Dialect, cfg, 0)
			require.NoError(t, err)
			runScript(db, script[:cut(script, "INSERT INTO")])
			assert.True(t, apply(t, db, db.Store(cfg), key("x")))
		}
	})
}

func TestUnsafeSchemasAreRefused(t *testing.T) {
	t.Parallel()
	const alter = "ALTER TABLE idempotent_record "
	// SQLite cannot alter a key, so its table is made anew.
	remake := func(bizID, executeTime, key string) string {
		return "DROP TABLE idempotent_record; CREATE TABLE idempotent_record (consumer BLOB NOT NULL, biz_type BLOB NOT NULL, biz_id " + bizID +
			", execute_time " + executeTime + ", message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at" + key + ")"
	}
	const primaryKey = ", PRIMARY KEY (consumer, biz_type, biz_id, execute_time)"
	everywhere := func(script string) map[string]string {
		return map[string]string{testdb.MySQL: script, testdb.Postgres: script, testdb.SQLite: script}
	}
	cases := map[string]map[string]string{
		"CREATE UNIQUE INDEX idempotent_record_key": {
			testdb.MySQL: alter + "DROP PRIMARY KEY", testdb.Postgres: alter + "DROP CONSTRAINT uk_biz_type_biz_id",
			testdb.SQLite: remake("BLOB", "INTEGER NOT NULL", ""),
		},
		"no unique key": {
			testdb.MySQL: alter + "DROP PRIMARY KEY, ADD PRIMARY KEY (consumer, biz_type, biz_id(10), execute_time)",
			testdb.Postgres: alter + "DROP CONSTRAINT uk_biz_type_biz_id;" +
				"CREATE UNIQUE INDEX ON idempotent_record (consumer, biz_type, biz_id, execute_time) WHERE token > 5",
		},
		"can fold case": {
			testdb.MySQL: alter + "MODIFY biz_id VARCHAR(255) COLLATE utf8mb4_bin NOT NULL", testdb.Postgres: alter + "ALTER biz_id TYPE text",
			testdb.SQLite: remake("TEXT COLLATE NOCASE", "INTEGER NOT NULL", primaryKey),
		},
		"BIGINT NOT NULL":          {testdb.MySQL: alter + "MODIFY execute_time DATETIME NOT NULL", testdb.SQLite: remake("BLOB", "INTEGER", primaryKey)},
		"widen it to 255":          {testdb.MySQL: alter + "MODIFY biz_id VARBINARY(64) NOT NULL"},
		"ENGINE=InnoDB":            {testdb.MySQL: alter + "ENGINE=MyISAM"},
		"SET LOGGED":               {testdb.Postgres: alter + "SET UNLOGGED"},
		"can merge different keys": everywhere("CREATE UNIQUE INDEX narrow ON idempotent_record (biz_id)"),
		"upgrade oncemill":         everywhere("UPDATE oncemill_meta SET value = 99 WHERE name = 'version'"),
		"it is missing":            everywhere("DROP TABLE idempotent_record"),
		"set Shards to 4":          everywhere("UPDATE oncemill_meta SET value = 4 WHERE name = 'shards'"),
	}
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		for want, scripts := range cases {
			if script, ok := scripts[db.Kind]; ok {
				require.NoError(t, openErr(t, db, store.Config{}))
				runScript(db, script)
				assert.ErrorContains(t, openErr(t, db, store.Config{}), want)
				runScript(db, "DROP TABLE IF EXISTS idempotent_record; DELETE FROM oncemill_meta")
			}
		}
	})
}

func TestAnExistingTableIsNotAdopted(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.MustExec("CREATE TABLE idempotent_record (biz_type VARCHAR(32), biz_id VARCHAR(64), UNIQUE (biz_type, biz_id))")
		require.ErrorContains(t, openErr(t, db, store.Config{}), "rename it or set TablePrefix")
		require.NoError(t, openErr(t, db, store.Config{TablePrefix: "om_"}))
	})
}

func TestBadConfigNamesItsField(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	require.ErrorContains(t, openErr(t, db, store.Config{TablePrefix: "x; DROP"}), "TablePrefix")
	require.ErrorContains(t, openErr(t, db, store.Config{Shards: 257}), "Shards")
	_, err := store.New(t.Context(), db.DB, store.Dialect{}, store.Config{})
	require.ErrorContains(t, err, "no dialect")

	memory, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	defer memory.Close()
	_, err = store.New(t.Context(), memory, sqlite.Dialect(), store.Config{})
	require.ErrorContains(t, err, "use a file")
}

func TestUnsafeMySQLSessionsAreRefused(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		require.ErrorContains(t, openErr(t, testdb.Open(t, testdb.WithOption(t, db.URL, "autocommit", "0")), store.Config{}), "autocommit=1")
		require.ErrorContains(t, openErr(t, db, store.Config{Isolation: sql.LevelLinearizable}), "Isolation")
	}, testdb.MySQL)
}

func TestANewerSchemaCanStayOpenToThisBuild(t *testing.T) {
	db := testdb.New(t, testdb.SQLite)
	db.Store(store.Config{})
	db.MustExec("UPDATE oncemill_meta SET value = 98 WHERE name = 'version'")
	db.MustExec("INSERT INTO oncemill_meta VALUES ('version_99', 99)")
	_, err := db.TryStore(store.Config{})
	require.ErrorContains(t, err, "newer")
	db.MustExec("UPDATE oncemill_meta SET value = 1 WHERE name = 'version'")
	require.True(t, apply(t, db, db.Store(store.Config{}), key("x")))
}
