package tables

// Adding up the log's size would read all of it, in every relay. So outbox_sent_total
// keeps the size of the rows whose ids are above trimmed_to, up to counted_to. A relay
// counts new rows and drops old ones by moving those two marks. Each change names the
// marks that it had read, so of several relays only one succeeds.

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

type sentTrimSQL struct {
	begin, total, setTotal, skip           string
	bounds, settled, size, oldest, dropOld string
}

func newSentTrimSQL(render func(string) string) (sql sentTrimSQL) {
	sql.begin = render(`
		INSERT INTO {{.SentTotal}} (log, counted_to, trimmed_to, size_bytes, complete_from) VALUES (1, 0, 0, 0, {{millis now}})
		{{onConflict "log"}} log = 1`)
	sql.total = render(`SELECT counted_to, trimmed_to, size_bytes, {{millis now}} FROM {{.SentTotal}}`)
	sql.setTotal = render(`
		UPDATE {{.SentTotal}} SET counted_to = ?, trimmed_to = ?, size_bytes = ?,
			complete_from = CASE WHEN complete_from < ? THEN ? ELSE complete_from END
		WHERE log = 1 AND counted_to = ? AND trimmed_to = ?`)
	sql.skip = render(`UPDATE {{.SentTotal}} SET complete_from = {{millis now}} + ? WHERE log = 1`)
	sql.bounds = render(`SELECT COALESCE((SELECT min(id) FROM {{table}}), 0), COALESCE((SELECT max(id) FROM {{table}}), 0)`)
	sql.settled = render(`
		SELECT COALESCE(max(id), 0) FROM (SELECT id, sent_at FROM {{table}}{{useIndex ""}} WHERE id > ? ORDER BY id LIMIT ?) page WHERE sent_at <= ?`)
	sql.size = render(`
		SELECT COALESCE(sum(size_bytes), 0){{if eq dialect "postgres"}}::bigint{{end}} FROM {{table}}{{useIndex ""}} WHERE id > ? AND id <= ?`)
	sql.oldest = render(`SELECT id, size_bytes, sent_at FROM {{table}}{{useIndex ""}} WHERE id > ? AND id <= ? ORDER BY id LIMIT ?`)
	sql.dropOld = render(`{{deleteByID}} WHERE id <= ?`)
	return sql
}

const (
	countPageRows = 20_000
	// A page of rows to drop is small at first, because most often none is due.
	firstDropRows, maxDropRows, maxDropBytes = 16, 4096, 32 << 20
	// sentSettle is how old a row must be before it is counted. Until then a row
	// with a lower id may yet commit, and would never be counted.
	sentSettle = time.Second
)

// sentTotal is the row of outbox_sent_total.
type sentTotal struct {
	countedTo, trimmedTo, bytes int64
	// readAt is in Unix milliseconds, by the database's clock.
	readAt int64
}

// Trim removes the rows that are older than age, and then the oldest until about maxBytes
// are left. It returns early, with no error, if another relay is doing the same.
func (t *Sent) Trim(ctx context.Context, age time.Duration, maxBytes int64) error {
	total, err := t.readTotal(ctx)
	if err != nil {
		return err
	}
	var first, last int64
	if err := t.scan(ctx, t.trimSQL.bounds, nil, &first, &last); err != nil {
		return err
	}
	if last < total.countedTo && (last != 0 || total.bytes != 0) {
		// Someone has emptied the table, and its ids may have begun again.
		_, err := t.moveMarks(ctx, &total, sentTotal{readAt: total.readAt}, total.readAt)
		return err
	}
	if first != 0 && first <= total.trimmedTo { // a relay moved the mark, and then died
		if _, err := t.db.Write(ctx, t.trimSQL.dropOld, total.trimmedTo); err != nil {
			return err
		}
	}
	for more := total.countedTo < last; more; more = more && total.countedTo < last {
		if more, err = t.countPage(ctx, &total); err != nil {
			return err
		}
	}
	for rows, more := firstDropRows, true; more && total.trimmedTo < total.countedTo; rows = maxDropRows {
		if more, err = t.dropPage(ctx, &total, rows, total.readAt-age.Milliseconds(), maxBytes); err != nil {
			return err
		}
	}
	return nil
}

// NoteSkipped stores that messages are being sent with no log, for the next while.
func (t *Sent) NoteSkipped(ctx context.Context, while time.Duration) error {
	if _, err := t.readTotal(ctx); err != nil {
		return err
	}
	_, err := t.db.Write(ctx, t.trimSQL.skip, while.Milliseconds())
	return err
}

// readTotal adds the row if there is none, which is when the log begins.
func (t *Sent) readTotal(ctx context.Context) (total sentTotal, err error) {
	read := func() error {
		return t.scan(ctx, t.trimSQL.total, nil, &total.countedTo, &total.trimmedTo, &total.bytes, &total.readAt)
	}
	if err := read(); err != nil || total.readAt != 0 {
		return total, err
	}
	if _, err := t.db.Write(ctx, t.trimSQL.begin); err != nil {
		return total, err
	}
	err = read()
	return total, err
}

// countPage adds the next rows to the total, and reports whether it did.
func (t *Sent) countPage(ctx context.Context, total *sentTotal) (bool, error) {
	next := *total
	err := t.scan(ctx, t.trimSQL.settled, []any{total.countedTo, countPageRows, total.readAt - sentSettle.Milliseconds()}, &next.countedTo)
	if err != nil || next.countedTo == 0 {
		return false, err
	}
	if err := t.scan(ctx, t.trimSQL.size, []any{total.countedTo, next.countedTo}, &next.bytes); err != nil {
		return false, err
	}
	next.bytes += total.bytes
	return t.moveMarks(ctx, total, next, 0)
}

// dropPage removes those of the oldest rows that are past a limit, and reports whether there were any.
func (t *Sent) dropPage(ctx context.Context, total *sentTotal, rows int, sentBefore, maxBytes int64) (bool, error) {
	next, completeFrom, done := *total, int64(0), false
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var id, size, sentAt int64
		err := scan(&id, &size, &sentAt)
		done = done || (sentAt >= sentBefore && next.bytes <= maxBytes) || total.bytes-next.bytes >= maxDropBytes
		if !done {
			next.trimmedTo, next.bytes, completeFrom = id, next.bytes-size, max(completeFrom, sentAt+1)
		}
		return err
	}, t.trimSQL.oldest, total.trimmedTo, total.countedTo, rows)
	if err != nil || next.trimmedTo == total.trimmedTo {
		return false, err
	}
	if next.trimmedTo == next.countedTo {
		next.bytes = 0 // which also forgets any row that was counted wrongly
	}
	// The mark moves first, so the log never claims to cover a row that has gone.
	if moved, err := t.moveMarks(ctx, total, next, completeFrom); !moved {
		return false, err
	}
	_, err = t.db.Write(ctx, t.trimSQL.dropOld, next.trimmedTo)
	return true, err
}

// moveMarks stores next in place of total, unless another relay has changed the row.
// It also raises complete_from to completeFrom.
func (t *Sent) moveMarks(ctx context.Context, total *sentTotal, next sentTotal, completeFrom int64) (moved bool, err error) {
	n, err := t.db.Write(ctx, t.trimSQL.setTotal, next.countedTo, next.trimmedTo, next.bytes, completeFrom, completeFrom, total.countedTo, total.trimmedTo)
	if n > 0 {
		*total = next
	}
	return n > 0, err
}

// scan reads one row, and leaves dest alone if there is none.
func (t *Sent) scan(ctx context.Context, statement string, args []any, dest ...any) error {
	return t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error { return scan(dest...) }, statement, args...)
}
