package outbox

import (
	"slices"
	"time"
)

// claim leases the next batch, if there is one. more reports that another
// round is likely to find work at once.
func (r *relayRun) claim() (b *batch, more bool, err error) {
	ctx := r.recording
	table := r.table
	if err := table.RaiseFloor(ctx, time.Now()); err != nil && ctx.Err() == nil {
		r.box.engine.Logger().DebugContext(ctx, "relay searches the outbox from its start", "error", err)
	}
	maxRows, paused := r.health.limits(time.Now())

	due, err := table.Due(ctx, r.cfg.BatchSize, paused)
	if err != nil {
		return nil, false, err
	}
	held, next, err := table.Held(ctx, r.heldFrom, r.cfg.BatchSize)
	if err != nil {
		return nil, false, err
	}
	r.heldFrom = next
	found := slices.Concat(held, due)
	if err := table.Link(ctx, found); err != nil {
		return nil, false, err
	}
	c := choose(found, maxRows, maxBatchBytes, paused)
	if err := table.Hold(ctx, c.hold); err != nil {
		return nil, false, err
	}
	more = len(due) == r.cfg.BatchSize || (len(c.take) > 0 && (next != "" || len(c.take)+len(c.hold) < len(due)))
	if len(c.take) == 0 {
		return nil, more, nil
	}

	leased := time.Now()
	lease, rows, err := table.Take(ctx, c.take, r.cfg.Lease)
	if err != nil || len(rows) == 0 {
		return nil, true, err
	}
	aside, err := table.AsideKeys(ctx)
	if err != nil {
		return nil, true, err
	}
	lanes, blocked := formLanes(rows, c.after)
	return &batch{run: r, lease: lease, leased: leased, lanes: lanes, asideAtLease: aside}, more, lease.Hold(ctx, blocked)
}
