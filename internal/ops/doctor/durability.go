package doctor

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// setting is a condition that is true on a server that is set up badly.
type setting struct {
	level                Level
	unsafe, problem, fix string
}

const forgets = ", so a crash can undo a commit whose message was already acked"

// semiSyncGivesUp has a comment that only MariaDB runs, and one that only MySQL
// runs. There the variables exist only while a plug-in is loaded.
const semiSyncGivesUp = `/*M! @@rpl_semi_sync_master_enabled AND @@rpl_semi_sync_master_timeout < 3600000 */
	/*!80000 (SELECT count(*) = 2 FROM performance_schema.global_variables
		WHERE (variable_name REGEXP '^rpl_semi_sync_(source|master)_enabled$' AND variable_value = 'ON')
		   OR (variable_name REGEXP '^rpl_semi_sync_(source|master)_timeout$' AND variable_value < 3600000)) */`

var settings = map[string][]setting{
	"postgres": {
		{Fail, "current_setting('fsync') = 'off'", "fsync is off" + forgets, "set fsync = on"},
		{Fail, "current_setting('synchronous_commit') = 'off'", "synchronous_commit is off, so a crash can undo a producer's own transaction and its messages", "set synchronous_commit = on, for the server, the role and the URL"},
		{Fail, "current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery() AND NOT EXISTS (SELECT FROM pg_stat_replication)",
			"no synchronous standby is connected, so every commit and every message waits", "start the standby, or empty synchronous_standby_names"},
		{Warn, "current_setting('full_page_writes') = 'off'", "full_page_writes is off, so a power cut can corrupt a page", "set full_page_writes = on, unless the file system never tears a write"},
		{Warn, "current_setting('transaction_read_only') = 'on'", "the connection is read-only, as on a replica", "point services, the relay and commands that write at the primary"},
	},
	"mysql": {
		{Fail, "@@innodb_flush_log_at_trx_commit <> 1", "innodb_flush_log_at_trx_commit is not 1" + forgets, "run SET PERSIST innodb_flush_log_at_trx_commit = 1"},
		{Warn, "@@log_bin AND @@sync_binlog <> 1", "sync_binlog is not 1, so after a crash a replica can lack commits", "run SET PERSIST sync_binlog = 1"},
		{Warn, "CAST(@@innodb_doublewrite AS CHAR) IN ('OFF', '0')", "innodb_doublewrite is off, so a power cut can corrupt a page", "set innodb_doublewrite = ON, unless the file system never tears a write"},
		{Warn, semiSyncGivesUp, "semi-synchronous replication goes on without a replica after a timeout, and a failover then loses acked messages",
			"set rpl_semi_sync_source_timeout (on MariaDB rpl_semi_sync_master_timeout) to 3600000 or more"},
		{Warn, "@@log_bin AND NOT @@sql_log_bin", "sql_log_bin is off for this user, so no replica gets its commits", "take sql_log_bin out of the URL and init_connect"},
		{Warn, "@@auto_increment_increment > 1", "auto_increment_increment suggests several primaries, and ids from two of them do not keep a key's order", "send all writes to one node at a time"},
		{Warn, "@@read_only", "the server is read-only, as a replica is", "point services, the relay and commands that write at the primary"},
	},
	// SQLite's other settings belong to each connection, and cannot be seen from here.
	"sqlite": {
		{Warn, "(SELECT journal_mode FROM pragma_journal_mode) <> 'wal'", "the file has no write-ahead log, so readers and writers block each other", "open it with sqlite.Open, or run PRAGMA journal_mode = WAL"},
	},
}

func (r *Report) durability(ctx context.Context, db Database) {
	before := len(r.Findings)
	for _, s := range settings[db.Dialect.Syntax().Name] {
		var unsafe bool
		if err := dbconn.QueryRow(ctx, db.Pool, "SELECT "+s.unsafe, nil, &unsafe); err != nil {
			r.unfinished("durability", err)
		} else if unsafe {
			r.Add(s.level, "durability", s.problem, s.fix)
		}
	}
	if len(r.Findings) == before {
		r.Add(OK, "durability", "no unsafe setting", "")
	}
}
