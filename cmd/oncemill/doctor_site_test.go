package main

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

func TestDoctorNamesAMissingRight(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.Store(store.Config{})
		c := on(t, db.User("SELECT, INSERT, UPDATE ON *"))
		assert.Regexp(t, "fail rights: the relay needs DELETE on outbox_message.* => run GRANT DELETE ON .*outbox_message", findings(c, exitUnhealthy))
		assert.Contains(t, findings(on(t, db.User("SELECT ON *")), exitOK), "warn rights: the relay needs UPDATE, DELETE", "a user that only monitors")
		assert.NotContains(t, findings(on(t, db.User("SELECT, INSERT, UPDATE, DELETE ON *")), exitOK), "rights")
	}, testdb.Postgres, testdb.MySQL)
}

func TestDoctorFindsWhatStartUpRefuses(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.Store(store.Config{})
		option, name := "bytea_output=escape", "bytea_output is escape"
		if db.Kind == testdb.MySQL {
			option, name = "sql_select_limit=1000", "sql_select_limit is 1000"
		}
		assert.Contains(t, findings(on(t, db.With(option)), exitUnhealthy), "fail settings: "+name)
		if db.Kind == testdb.MySQL && !db.IsMariaDB() {
			assert.Regexp(t, "warn durability: sql_log_bin is off.*\nwarn durability: auto_increment_increment",
				findings(on(t, db.With("sql_log_bin=0", "auto_increment_increment=2")), exitOK))
			assert.Regexp(t, "fail settings: binlog_format is STATEMENT.* => set binlog_format to ROW", findings(on(t, db.With("binlog_format=STATEMENT")), exitUnhealthy))
		}

		want := "fail tables: table outbox_message: its index outbox_message_due is missing"
		if db.Kind == testdb.MySQL {
			db.MustExec("DROP INDEX outbox_message_due ON outbox_message")
		} else {
			insertRow(db, "orders", "A", "{}", "")
			db.MustExec("DROP INDEX outbox_message_due; ALTER TABLE outbox_message ALTER id RESTART")
			want = `warn tables: table outbox_message: it has no index on \(state, due_at, id\).*\nfail tables: .*sequence is behind.* => run SELECT setval`
		}
		assert.Regexp(t, want, findings(on(t, db), exitUnhealthy))
	}, testdb.Postgres, testdb.MySQL)
}

func TestDoctorNamesTheSessionThatKeepsDeletedRows(t *testing.T) {
	t.Parallel()
	// Other tests' sessions on the shared server would be named too.
	db := testdb.Open(t, testenv.Private(t, testenv.Postgres).URL())
	db.Store(store.Config{})
	reader, err := db.With("application_name=report").BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	require.NoError(t, err)
	defer func() { _ = reader.Rollback() }()
	var pid int
	require.NoError(t, reader.QueryRow("SELECT pg_backend_pid()").Scan(&pid))
	db.MustExec("UPDATE oncemill_meta SET value = value")
	assert.NotContains(t, findings(on(t, db), exitOK), "snapshots")

	db.SetMaxOpenConns(1)
	for range 9 {
		db.MustExec(`INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload)
			SELECT '', '', '', '', '', '', '' FROM generate_series(1, 2000)`)
		db.MustExec("DELETE FROM outbox_message")
	}
	db.MustExec("SELECT pg_stat_force_next_flush()")
	assert.Regexp(t, fmt.Sprintf(`warn snapshots: session %d \(user oncemill, application 'report'\).* => .*pg_terminate_backend\(%[1]d\)`, pid),
		findings(on(t, db), exitOK))

	require.NoError(t, reader.Rollback())
	assert.NotContains(t, findings(on(t, db), exitOK), "snapshots")
}
