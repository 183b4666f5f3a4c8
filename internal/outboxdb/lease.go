package outboxdb

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/tables"
)

// Lease is one relay's hold on some rows. Its token fences every change: once
// another relay has taken a row over, this lease no longer touches it.
type Lease struct {
	table Table
	token string
}

func (t Table) free() string {
	return "(state = " + Ready + " AND due_at <= " + t.syntax.Now + ")"
}

// Take leases those of the rows that no other relay holds, and returns them in order.
func (t Table) Take(ctx context.Context, ids []int64, d time.Duration) (Lease, []Row, error) {
	l := Lease{t, strconv.FormatInt(rand.Int64()|1, 10)} // it tells leases apart, and guards no secret
	n, err := t.update(ctx, ids, "state = "+Ready+", lease_token = "+l.token+", due_at = "+t.syntax.NowPlus,
		"(state = "+Held+" OR "+t.free()+")", millis(d))
	if err != nil || n == 0 {
		return l, nil, err
	}
	rows := make([]Row, 0, n)
	err = t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error {
		rows = append(rows, Row{})
		return scan(rows[len(rows)-1].dest()...)
	}, "SELECT "+rowColumns+" FROM "+t.name+t.useIndex("")+" WHERE "+idIn(ids)+" AND "+l.mine()+" ORDER BY id")
	return l, rows, err
}

const rowColumns = "id, topic, message_id, biz_id, biz_type, msg_key, metadata, payload, attempts"

func (r *Row) dest() []any {
	return []any{
		&r.ID, dbconn.Text(&r.Topic), dbconn.Text(&r.MessageID), dbconn.Text(&r.BizID), dbconn.Text(&r.BizType),
		dbconn.Text(&r.Key), &r.Metadata, &r.Payload, &r.Attempts,
	}
}

// Hold sets aside unleased rows that wait for an earlier one.
func (t Table) Hold(ctx context.Context, ids []int64) error {
	_, err := t.update(ctx, ids, "state = "+Held+", lease_token = 0", t.free())
	return err
}

func (l Lease) mine() string { return "lease_token = " + l.token }

// Done removes rows that the broker has confirmed.
func (l Lease) Done(ctx context.Context, ids []int64) error {
	_, err := l.table.delete(ctx, ids, l.mine())
	return err
}

// Hold gives back rows that were not tried.
func (l Lease) Hold(ctx context.Context, ids []int64) error {
	_, err := l.table.update(ctx, ids, "state = "+Held+", lease_token = 0, due_at = "+l.table.syntax.Now, l.mine())
	return err
}

// Postpone gives back rows that failed, for another try after a pause.
func (l Lease) Postpone(ctx context.Context, ids []int64, pause time.Duration, attemptsUsed int, cause error) error {
	_, err := l.table.update(ctx, ids, "lease_token = 0, attempts = attempts + ?, last_error = ?, due_at = "+l.table.syntax.NowPlus,
		l.mine(), attemptsUsed, tables.ErrorText(cause), millis(pause))
	return err
}

// Park gives up on a row until a person retries it, and reports whether it was still ours.
func (l Lease) Park(ctx context.Context, id int64, cause error) (bool, error) {
	n, err := l.table.update(ctx, []int64{id},
		"state = "+Parked+", lease_token = 0, attempts = attempts + 1, last_error = ?, due_at = "+l.table.syntax.Now,
		l.mine(), tables.ErrorText(cause))
	return n > 0, err
}
