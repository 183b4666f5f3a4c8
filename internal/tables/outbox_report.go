package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

type outboxReportSQL struct{ stats string }

func newOutboxReportSQL(render func(string) string) (sql outboxReportSQL) {
	// A lease or a failure moves due_at, so a row's age counts from its insertion.
	// That of a delayed row counts from its latest due time.
	sql.stats = render(`
		SELECT count(*),
		       count(CASE WHEN is_delayed = 1 AND state = {{ready}} AND lease_token = 0 AND last_error IS NULL AND due_at > {{now}} THEN 1 END),
		       count(CASE WHEN state = {{parked}} THEN 1 END),
		       COALESCE({{millis now}} - {{millis "min(CASE WHEN state = {{parked}} THEN NULL WHEN is_delayed = 1 THEN due_at ELSE created_at END)"}}, 0)
		FROM {{table}}`)
	return sql
}

// OutboxStats has the fields of outbox.Stats.
type OutboxStats struct {
	Pending, Delayed, Parked int64
	OldestDue                time.Duration
}

// Stats reads the whole table once.
func (t *Outbox) Stats(ctx context.Context) (OutboxStats, error) {
	var s OutboxStats
	var all, oldest int64
	err := dbconn.QueryRow(ctx, t.db.Pool(), t.reportSQL.stats, nil, &all, &s.Delayed, &s.Parked, &oldest)
	s.Pending, s.OldestDue = all-s.Delayed-s.Parked, time.Duration(max(oldest, 0))*time.Millisecond
	return s, err
}
