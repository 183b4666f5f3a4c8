package testdb

// AwaitWaiters waits until n of this database's sessions are stuck in an
// INSERT. SQLite shows nothing of its waiters, so there it returns at once.
func (db *DB) AwaitWaiters(n int) {
	db.tb.Helper()
	from := map[string]string{
		Postgres: "pg_stat_activity WHERE application_name = current_schema() AND wait_event_type = 'Lock'",
		MySQL:    "information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT%' AND state = 'update' AND time > 0",
	}[db.Kind]
	if from != "" {
		Await(db.tb, "the claims wait", func() bool { return db.Count(from) >= n })
	}
}

// AwaitNoTransactions waits until no session is inside a transaction.
func (db *DB) AwaitNoTransactions() {
	db.tb.Helper()
	switch db.Kind {
	case Postgres:
		Await(db.tb, "no transaction is open", func() bool {
			return db.Count("pg_stat_activity WHERE application_name = current_schema() AND state LIKE 'idle in transaction%'") == 0
		})
	case MySQL:
		// DDL waits for every transaction that has touched the table.
		db.MustExec("ALTER TABLE idempotent_record COMMENT 'unlocked'")
	default:
		db.MustExec("DELETE FROM ledger WHERE entry IS NULL")
	}
}
