package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// LeaseReport answers an operator's questions about the effect_lease table. It only reads.
type LeaseReport struct {
	db  *database.DB
	sql struct{ trace, held, abandoned string }
}

func newLeaseReport(db *database.DB) *LeaseReport {
	t, render := &LeaseReport{db: db}, renderer(db, db.Layout().Leases())
	t.sql.trace = render(`
		SELECT consumer, biz_type, execute_time, fence, {{millis "held_until"}},
		       CASE WHEN done = 1 THEN 'lease-done'
		            WHEN held_until > {{now}} THEN 'leased'
		            WHEN holder = 0 THEN 'lease-released'
		            ELSE 'lease-expired' END
		FROM {{table}} WHERE biz_id = ? AND expires_at > {{now}} LIMIT ?`)
	t.sql.held = render(`
		SELECT consumer, count(*)
		FROM (SELECT consumer, done, held_until FROM {{table}} ORDER BY expires_at DESC LIMIT ?) latest
		WHERE done = 0 AND held_until > {{now}} GROUP BY consumer`)
	t.sql.abandoned = render(`
		SELECT consumer, biz_id FROM {{table}} l
		WHERE done = 0 AND held_until BETWEEN {{nowPlus}} AND {{nowPlus}} AND expires_at > {{now}}
		  AND NOT EXISTS (SELECT 1 FROM {{.Waiting}} w WHERE w.biz_id = l.biz_id AND w.consumer = l.consumer)
		  AND NOT EXISTS (SELECT 1 FROM {{.DeadLetters}} d WHERE d.biz_id = l.biz_id AND d.consumer = l.consumer)
		ORDER BY held_until DESC LIMIT ?`)
	return t
}

// LeaseTrace is what a trace shows of a lease.
type LeaseTrace struct {
	Key oncemill.Key
	// State is "leased", "lease-released", "lease-expired" or "lease-done".
	State string
	Fence int64
	// TakenAt is when the key was first leased. HeldUntil is when its latest lease ends or ended.
	TakenAt, HeldUntil time.Time
}

// Trace returns up to limit leases that have the bizId.
func (t *LeaseReport) Trace(ctx context.Context, bizID string, limit int) ([]LeaseTrace, error) {
	var rows []LeaseTrace
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		r := LeaseTrace{Key: oncemill.Key{BizID: bizID}}
		var heldUntil int64
		err := scan(dbconn.Text(&r.Key.Consumer), dbconn.Text(&r.Key.BizType), &r.Key.ExecuteTime, &r.Fence, &heldUntil, &r.State)
		// A fence starts at the clock's milliseconds, and each later holder adds only 1.
		r.TakenAt, r.HeldUntil = time.UnixMilli(r.Fence).UTC(), time.UnixMilli(heldUntil).UTC()
		rows = append(rows, r)
		return err
	}, t.sql.trace, []byte(bizID), limit)
	return rows, err
}

// HeldWindow is how many rows [LeaseReport.Held] looks at.
const HeldWindow = 20_000

// Held counts, by consumer, the leases whose handler is running, among the [HeldWindow] rows
// that expire last. A held lease was renewed lately, so it expires after the finished ones,
// however many there are. Only rows with a longer retention can push it out of the window.
func (t *LeaseReport) Held(ctx context.Context) (map[string]int64, error) {
	counts := map[string]int64{}
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var consumer string
		var n int64
		err := scan(dbconn.Text(&consumer), &n)
		counts[consumer] = n
		return err
	}, t.sql.held, HeldWindow)
	return counts, err
}

// Abandoned returns the consumer and bizId of up to limit leases, the latest first, that
// ended unfinished between minAge and maxAge ago, and whose message is neither waiting nor a dead letter.
func (t *LeaseReport) Abandoned(ctx context.Context, minAge, maxAge time.Duration, limit int) ([]oncemill.Key, error) {
	var keys []oncemill.Key
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var key oncemill.Key
		err := scan(dbconn.Text(&key.Consumer), dbconn.Text(&key.BizID))
		keys = append(keys, key)
		return err
	}, t.sql.abandoned, -maxAge.Milliseconds(), -minAge.Milliseconds(), limit)
	return keys, err
}
