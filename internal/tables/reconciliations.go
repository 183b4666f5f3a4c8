package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Reconciliations is the outbox_reconciliation table, which keeps the last result for
// each topic and consumer. Services with databases of their own may use one name, so the service is part of the key.
//
// A row whose checked_at is 0 is no result. It belongs to a background job, whose
// processes take turns by its claimed_at.
type Reconciliations struct {
	db  *database.DB
	sql struct{ read, add, update, remove, clear, claim string }
}

// Reconciliation is one row. Its times are by the clock of the producer's database.
type Reconciliation struct {
	Topic, Consumer, Service string
	// From and To bound the times at which the checked messages were sent. From is zero for the whole log.
	CheckedAt, From, To    time.Time
	Sent, Applied, Missing int64
	// MissingSince and MissingUntil are when the oldest and the newest missing message were sent, or zero.
	MissingSince, MissingUntil time.Time
	// Keying has an [Keying.Obstacle] if the consumer cannot be reconciled. Its counts then say nothing.
	Keying Keying
}

func newReconciliations(db *database.DB) *Reconciliations {
	t, render := &Reconciliations{db: db}, renderer(db, db.Layout().Reconciliations())
	t.sql.read = render(`
		SELECT topic, consumer, service, checked_at, span_from, span_to, sent, applied, missing, missing_since, missing_until, keying
		FROM {{table}} WHERE checked_at <> 0 AND ... ORDER BY topic, consumer, service`)
	// The assignment changes nothing, but locks a row that is there.
	t.sql.add = render(`
		INSERT INTO {{table}} (topic, consumer, service, checked_at, span_from, span_to, sent, applied, missing, missing_since)
		VALUES (?, ?, ?, 0, 0, 0, 0, 0, 0, 0) {{onConflict "topic, consumer, service"}} sent = {{table}}.sent`)
	t.sql.update = render(`
		UPDATE {{table}} SET checked_at = ?, span_from = ?, span_to = ?, sent = ?, applied = ?, missing = ?,
			missing_since = ?, missing_until = ?, keying = ?
		WHERE topic = ? AND consumer = ? AND service = ?`)
	t.sql.remove = render(`DELETE FROM {{table}} WHERE topic = ? AND consumer = ? AND service = ?`)
	t.sql.clear = render(`DELETE FROM {{table}} WHERE topic = ? AND checked_at <> 0`)
	t.sql.claim = render(`UPDATE {{table}} SET claimed_at = {{millis now}} WHERE topic = ? AND consumer = ? AND claimed_at <= {{millis now}} - ?`)
	return t
}

// All returns every result, by topic and consumer.
func (t *Reconciliations) All(ctx context.Context) ([]Reconciliation, error) {
	return t.read(ctx, t.db.Pool(), "1 = 1")
}

func (t *Reconciliations) read(ctx context.Context, q dbconn.Querier, where string, args ...any) (all []Reconciliation, err error) {
	err = t.db.Query(ctx, q, func(scan dbconn.Scan) error {
		var r Reconciliation
		var checkedAt, from, to, since, until int64
		err := scan(dbconn.Text(&r.Topic), dbconn.Text(&r.Consumer), dbconn.Text(&r.Service), &checkedAt, &from, &to, &r.Sent, &r.Applied, &r.Missing,
			&since, &until, (*int64)(&r.Keying))
		r.CheckedAt, r.From, r.To = timeOrNever(checkedAt), timeOrNever(from), timeOrNever(to)
		r.MissingSince, r.MissingUntil = timeOrNever(since), timeOrNever(until)
		all = append(all, r)
		return err
	}, withList(t.sql.read, where, 1), args...)
	return all, err
}

// Lock returns a consumer's result, which is zero if it has none, and locks its row until tx ends.
func (t *Reconciliations) Lock(ctx context.Context, tx dbconn.Querier, topic, consumer, service string) (Reconciliation, error) {
	if _, err := t.db.Exec(ctx, tx, t.sql.add, []byte(topic), []byte(consumer), []byte(service)); err != nil {
		return Reconciliation{}, err
	}
	rows, err := t.read(ctx, tx, "topic = ? AND consumer = ? AND service = ?", []byte(topic), []byte(consumer), []byte(service))
	if len(rows) == 0 {
		return Reconciliation{}, err
	}
	return rows[0], err
}

// Set stores a result in a row that tx has locked.
func (t *Reconciliations) Set(ctx context.Context, tx dbconn.Execer, r Reconciliation) error {
	_, err := t.db.Exec(ctx, tx, t.sql.update, r.CheckedAt.UnixMilli(), millisOrNever(r.From), r.To.UnixMilli(), r.Sent, r.Applied, r.Missing,
		millisOrNever(r.MissingSince), millisOrNever(r.MissingUntil), int64(r.Keying), []byte(r.Topic), []byte(r.Consumer), []byte(r.Service))
	return err
}

// Remove deletes a consumer's result, if it has one.
func (t *Reconciliations) Remove(ctx context.Context, tx dbconn.Execer, topic, consumer, service string) error {
	_, err := t.db.Exec(ctx, tx, t.sql.remove, []byte(topic), []byte(consumer), []byte(service))
	return err
}

// Clear deletes all of a topic's results.
func (t *Reconciliations) Clear(ctx context.Context, tx dbconn.Execer, topic string) error {
	_, err := t.db.Exec(ctx, tx, t.sql.clear, []byte(topic))
	return err
}

// Claim reports whether it is the caller's turn to run a job on a topic, which it is for
// one caller in each interval. job must not be the name of a consumer.
func (t *Reconciliations) Claim(ctx context.Context, topic, job string, interval time.Duration) (bool, error) {
	if _, err := t.db.Write(ctx, t.sql.add, []byte(topic), []byte(job), []byte{}); err != nil {
		return false, err
	}
	n, err := t.db.Write(ctx, t.sql.claim, []byte(topic), []byte(job), interval.Milliseconds())
	return n == 1, err
}
