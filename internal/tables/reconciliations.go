package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Reconciliations is the outbox_reconciliation table, which keeps the last result for
// each topic and consumer.
type Reconciliations struct {
	db  *database.DB
	sql struct{ all string }
}

// Reconciliation is one row. Its times are by the clock of the producer's database.
type Reconciliation struct {
	Topic, Consumer string
	// From and To bound the times at which the checked messages were sent.
	CheckedAt, From, To    time.Time
	Sent, Applied, Missing int64
	// MissingSince is when the oldest missing message was sent, or zero.
	MissingSince time.Time
}

func newReconciliations(db *database.DB) *Reconciliations {
	t, render := &Reconciliations{db: db}, renderer(db, db.Layout().Reconciliations())
	t.sql.all = render(`
		SELECT topic, consumer, checked_at, span_from, span_to, sent, applied, missing, missing_since
		FROM {{table}} ORDER BY topic, consumer`)
	return t
}

// All returns every row, by topic and consumer.
func (t *Reconciliations) All(ctx context.Context) (all []Reconciliation, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var r Reconciliation
		var checkedAt, from, to, missingSince int64
		err := scan(dbconn.Text(&r.Topic), dbconn.Text(&r.Consumer), &checkedAt, &from, &to, &r.Sent, &r.Applied, &r.Missing, &missingSince)
		r.CheckedAt, r.From, r.To = time.UnixMilli(checkedAt).UTC(), time.UnixMilli(from).UTC(), time.UnixMilli(to).UTC()
		if missingSince != 0 {
			r.MissingSince = time.UnixMilli(missingSince).UTC()
		}
		all = append(all, r)
		return err
	}, t.sql.all)
	return all, err
}
