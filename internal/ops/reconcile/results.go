package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

var errReadOnly = errors.New("the database is open only for reading")

// result is a row to store, and the time up to which its run could tell whether a message is missing.
type result struct {
	tables.Reconciliation
	decidedTo time.Time
}

func (r *run) storeResults(ctx context.Context) error {
	if r.producer.ID() == 0 { // as it is from engine.ReadOnly
		return errReadOnly
	}
	if err := r.producer.Allows(schema.Reporting); err != nil {
		return err
	}
	table, results := r.producer.Tables().Reconciliations, r.results()
	return r.producer.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) error {
		for _, name := range slices.Sorted(maps.Keys(results)) {
			before, err := table.Lock(ctx, tx, r.Topic, name)
			if err == nil {
				err = table.Set(ctx, tx, results[name].over(before))
			}
			if err != nil {
				return err
			}
		}
		// No run would ever clear a finding under such a name. An heir's is cleared once the heir is checked.
		for _, name := range r.retired {
			if _, inUse := results[name]; inUse || len(r.Consumers) > 0 {
				continue
			}
			if err := table.Remove(ctx, tx, r.Topic, name); err != nil {
				return err
			}
		}
		return nil
	})
}

// results has one for each name. Where two databases have a name, it shows the worse.
func (r *run) results() map[string]result {
	results := map[string]result{}
	for _, c := range r.consumers {
		other, shared := results[c.row.Name]
		if !c.asked || (shared && other.Missing >= c.report.Missing) {
			continue
		}
		res := result{decidedTo: r.To, Reconciliation: tables.Reconciliation{
			Topic: r.Topic, Consumer: c.row.Name, CheckedAt: r.now, From: r.From, To: r.To, Keying: c.row.Keying,
			Sent: r.report.Sent, Applied: c.report.Applied, Missing: c.report.Missing, MissingSince: c.missingSince, MissingUntil: c.missingUntil,
		}}
		if !c.undecidedFrom.IsZero() {
			res.decidedTo = c.undecidedFrom.Add(-time.Millisecond)
		}
		results[c.row.Name] = res
	}
	return results
}

// over returns the row that replaces before. A finding of missing messages is cleared only
// by a later run that has looked at all of them.
func (res result) over(before tables.Reconciliation) tables.Reconciliation {
	row := res.Reconciliation
	covers := !row.From.After(before.MissingSince) && !res.decidedTo.Before(before.MissingUntil) && !row.CheckedAt.Before(before.CheckedAt)
	if before.Missing == 0 || covers {
		return row
	}
	if row.Missing <= before.Missing {
		row.From, row.To, row.Sent, row.Applied, row.Missing = before.From, before.To, before.Sent, before.Applied, before.Missing
	}
	if row.MissingSince.IsZero() || before.MissingSince.Before(row.MissingSince) {
		row.MissingSince = before.MissingSince
	}
	if before.MissingUntil.After(row.MissingUntil) {
		row.MissingUntil = before.MissingUntil
	}
	return row
}
