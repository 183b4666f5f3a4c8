package mysql

import "github.com/oncemill/oncemill/internal/database/dialect"

// semiSyncGivesUp has a comment that only MariaDB runs, and one that only MySQL
// runs. There the variables exist only while a plug-in is loaded.
const semiSyncGivesUp = `/*M! @@rpl_semi_sync_master_enabled AND @@rpl_semi_sync_master_timeout < 3600000 */
	/*!80000 (SELECT count(*) = 2 FROM performance_schema.global_variables
		WHERE (variable_name REGEXP '^rpl_semi_sync_(source|master)_enabled$' AND variable_value = 'ON')
		   OR (variable_name REGEXP '^rpl_semi_sync_(source|master)_timeout$' AND variable_value < 3600000)) */`

func (impl) Hazards() []dialect.Hazard {
	return []dialect.Hazard{
		{
			Grave:     true,
			Condition: "@@innodb_flush_log_at_trx_commit <> 1",
			Problem:   "innodb_flush_log_at_trx_commit is not 1, so a crash can undo a commit whose message was already acked",
			Fix:       "run SET PERSIST innodb_flush_log_at_trx_commit = 1",
		},
		{
			Condition: "@@log_bin AND @@sync_binlog <> 1",
			Problem:   "sync_binlog is not 1, so after a crash a replica can lack commits",
			Fix:       "run SET PERSIST sync_binlog = 1",
		},
		{
			Condition: "CAST(@@innodb_doublewrite AS CHAR) IN ('OFF', '0')",
			Problem:   "innodb_doublewrite is off, so a power cut can corrupt a page",
			Fix:       "set innodb_doublewrite = ON, unless the file system never tears a write",
		},
		{
			Condition: semiSyncGivesUp,
			Problem:   "semi-synchronous replication goes on without a replica after a timeout, and a failover then loses acked messages",
			Fix:       "set rpl_semi_sync_source_timeout (on MariaDB rpl_semi_sync_master_timeout) to 3600000 or more",
		},
		{
			Condition: "@@log_bin AND NOT @@sql_log_bin",
			Problem:   "sql_log_bin is off for this user, so no replica gets its commits",
			Fix:       "take sql_log_bin out of the URL and init_connect",
		},
		{
			Condition: "@@auto_increment_increment > 1",
			Problem:   "auto_increment_increment suggests several primaries, and ids from two of them do not keep a key's order",
			Fix:       "send all writes to one node at a time",
		},
		{
			Condition: "@@read_only",
			Problem:   "the server is read-only, as a replica is",
			Fix:       "point services, the relay and commands that write at the primary",
		},
	}
}
