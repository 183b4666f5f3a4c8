package outboxdb

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Stats has the fields of outbox.Stats.
type Stats struct {
	Pending, Delayed, Parked int64
	OldestDue                time.Duration
}

// Stats reads the whole table once.
func (t Table) Stats(ctx context.Context) (Stats, error) {
	ms := func(column string) string { return "(" + fmt.Sprintf(t.syntax.ToMillis, column) + ")" }
	// A lease or a failure moves due_at, so those rows are as old as their insertion,
	// or, if they were delayed, count from their latest due time.
	waiting := "is_delayed = 1 AND state = " + Ready + " AND lease_token = 0 AND last_error IS NULL AND due_at > " + t.syntax.Now
	var s Stats
	var all, oldest int64
	err := dbconn.QueryRow(ctx, t.engine.Pool(), `
		SELECT count(*), count(CASE WHEN `+waiting+` THEN 1 END), count(CASE WHEN state = `+Parked+` THEN 1 END),
		       COALESCE(`+ms(t.syntax.Now)+` - `+ms("min(CASE WHEN state = "+Parked+" THEN NULL WHEN is_delayed = 1 THEN due_at ELSE created_at END)")+`, 0)
		FROM `+t.name, nil, &all, &s.Delayed, &s.Parked, &oldest)
	s.Pending, s.OldestDue = all-s.Delayed-s.Parked, time.Duration(max(oldest, 0))*time.Millisecond
	return s, err
}
