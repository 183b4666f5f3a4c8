package postgres

import "github.com/oncemill/oncemill/internal/database/dialect"

func (impl) Hazards() []dialect.Hazard {
	return []dialect.Hazard{
		{
			Grave:     true,
			Condition: "current_setting('fsync') = 'off'",
			Problem:   "fsync is off, so a crash can undo a commit whose message was already acked",
			Fix:       "set fsync = on",
		},
		{
			Grave:     true,
			Condition: "current_setting('synchronous_commit') = 'off'",
			Problem:   "synchronous_commit is off, so a crash can undo a producer's own transaction and its messages",
			Fix:       "set synchronous_commit = on, for the server, the role and the URL",
		},
		{
			Grave:     true,
			Condition: "current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery() AND NOT EXISTS (SELECT FROM pg_stat_replication)",
			Problem:   "no synchronous standby is connected, so every commit and every message waits",
			Fix:       "start the standby, or empty synchronous_standby_names",
		},
		{
			Condition: "current_setting('full_page_writes') = 'off'",
			Problem:   "full_page_writes is off, so a power cut can corrupt a page",
			Fix:       "set full_page_writes = on, unless the file system never tears a write",
		},
		{
			Condition: "current_setting('transaction_read_only') = 'on'",
			Problem:   "the connection is read-only, as on a replica",
			Fix:       "point services, the relay and commands that write at the primary",
		},
	}
}
