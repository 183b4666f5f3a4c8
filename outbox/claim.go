package outbox

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/outboxdb"
)

// statementLimit is how long the relay waits for the database.
const statementLimit = time.Minute

// claim leases the next batch, if there is one. more reports that another
// round is likely to find work at once.
func (r *relayRun) claim() (b *batch, more bool, err error) {
	ctx, cancel := context.WithTimeout(r.recording, statementLimit)
	defer cancel()
	table := r.box.table
	maxRows, paused := r.health.limits(time.Now())

	due, err := table.Due(ctx, r.cfg.BatchSize, paused)
	if err != nil {
		return nil, false, err
	}
	held, err := r.nextHeld(ctx)
	if err != nil {
		return nil, false, err
	}
	found := append(held, due...) //nolint:gocritic // held is not used again
	c := choose(found, maxRows, maxBatchBytes, paused)
	if err := table.Hold(ctx, c.hold); err != nil {
		return nil, false, err
	}
	more = len(due) == r.cfg.BatchSize || (len(c.take) > 0 && len(c.take)+len(c.hold) < len(due))
	if len(c.take) == 0 {
		return nil, more, nil
	}

	leased := time.Now()
	lease, rows, err := table.Take(ctx, c.take, r.cfg.Lease)
	if err != nil || len(rows) == 0 {
		return nil, true, err
	}
	lanes, blocked := formLanes(rows, c.after)
	return &batch{run: r, lease: lease, leased: leased, lanes: lanes}, more, lease.Hold(ctx, blocked)
}

// nextHeld returns one page of the endless walk over the held keys.
func (r *relayRun) nextHeld(ctx context.Context) ([]outboxdb.Candidate, error) {
	page, err := r.box.table.HeldFrom(ctx, r.heldFrom, r.cfg.BatchSize)
	if err == nil && len(page) == 0 && r.heldFrom != "" {
		page, err = r.box.table.HeldFrom(ctx, "", r.cfg.BatchSize)
	}
	r.heldFrom = ""
	if len(page) == r.cfg.BatchSize {
		r.heldFrom = page[len(page)-1].Key + "\x00"
	}
	return page, err
}
