package reconcile

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

var errReadOnly = errors.New("the database is open only for reading")

// owner tells apart the consumers that have one name, in the databases of different services.
type owner struct{ name, service string }

func (a owner) compare(b owner) int {
	return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.service, b.service))
}

// result is a row to store, and the times between which its run could tell whether a message is missing.
type result struct {
	tables.Reconciliation
	// decidedFrom is that of the first logged message, or zero if there was none.
	decidedFrom, decidedTo time.Time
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
		if r.Dismiss {
			if err := table.Clear(ctx, tx, r.Topic); err != nil {
				return err
			}
		}
		for _, o := range slices.SortedFunc(maps.Keys(results), owner.compare) {
			before, err := table.Lock(ctx, tx, r.Topic, o.name, o.service)
			if err == nil {
				err = table.Set(ctx, tx, results[o].over(before))
			}
			if err != nil {
				return err
			}
		}
		// No run would ever clear a finding under such a name. An heir's is cleared once the heir is checked.
		for _, o := range r.retired {
			if _, inUse := results[o]; inUse || len(r.Consumers) > 0 {
				continue
			}
			if err := table.Remove(ctx, tx, r.Topic, o.name, o.service); err != nil {
				return err
			}
		}
		return nil
	})
}

// results has one for each owner. Where two databases of a service have a name, it shows the worse.
func (r *run) results() map[owner]result {
	results := map[owner]result{}
	for _, c := range r.consumers {
		o := owner{c.row.Name, c.row.Service}
		other, shared := results[o]
		if !c.asked || (shared && other.Missing >= c.report.Missing) {
			continue
		}
		res := result{decidedFrom: r.firstSentAt, decidedTo: r.To, Reconciliation: tables.Reconciliation{
			Topic: r.Topic, Consumer: o.name, Service: o.service, CheckedAt: r.now, From: r.From, To: r.To, Keying: c.row.Keying,
			Sent: r.report.Sent, Applied: c.report.Applied, Missing: c.report.Missing, MissingSince: c.missingSince, MissingUntil: c.missingUntil,
		}}
		if !c.undecidedFrom.IsZero() {
			res.decidedTo = c.undecidedFrom.Add(-time.Millisecond)
		}
		results[o] = res
	}
	return results
}

// over returns the row that replaces before. A finding of missing messages is cleared only
// by a later run that has looked at all of them, which it cannot once they have left the log.
func (res result) over(before tables.Reconciliation) tables.Reconciliation {
	row := res.Reconciliation
	covers := !res.decidedFrom.IsZero() && !res.decidedFrom.After(before.MissingSince) &&
		!res.decidedTo.Before(before.MissingUntil) && !row.CheckedAt.Before(before.CheckedAt)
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
