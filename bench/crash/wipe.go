//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/reconcile"
)

// blocksAfterWipe must be applied before anything is sent again.
const blocksAfterWipe = 3

// wiped is the evidence that a wipe destroyed messages.
type wiped struct {
	// Missing counts the messages that reconciling found missing, and Resent those that it sent again.
	Missing int64 `json:"missing"`
	Resent  int64 `json:"resent"`
}

// locateWipable refuses the servers that others use, and the one that has the database.
func locateWipable(ctx context.Context, o options) (*services.Instance, error) {
	u, err := parseServer("-broker", o.broker)
	if err != nil {
		return nil, err
	}
	instance, err := services.Locate(ctx, u.Scheme, u.Host)
	if err != nil {
		return nil, fmt.Errorf("-wipe-broker cannot wipe the server of -broker: %w", err)
	}
	db, err := parseServer("-db", o.db)
	if instance.Number() == 0 || err == nil && db.Port() == u.Port() {
		return nil, fmt.Errorf("-wipe-broker needs a broker that nothing else uses: start one with `ONCEMILL_SERVICES_INSTANCE=1 scripts/services up %s`", instance.Name())
	}
	return instance, nil
}

// wipe deletes the broker's data while it has a block of orders that no consumer has seen. No
// worker is restarted, and later orders must arrive before anything is sent again. Otherwise
// the resend would hide a consumer that skips the start of the new topic.
func (r *run) wipe(ctx context.Context, release func()) error {
	defer r.pacer.admitAll()
	if err := r.await(ctx, "the workers to start", r.fleet.allReady); err != nil {
		return err
	}
	if err := r.loseMiddleBlock(ctx, release); err != nil {
		return err
	}
	after := r.plan.middle() + r.plan.Block
	// Which of the earlier messages will never be acked is for reconciling and the audit to say.
	r.board.writeOff(r.plan, after)
	err := r.await(ctx, "the orders after the wipe", func() bool { return r.done.Load() >= int64(after+blocksAfterWipe*r.plan.Block) })
	if err != nil {
		return err
	}

	// The shipments come first, or the outputs of resent payments would be taken for missing.
	for _, s := range []stage{shipments, payments} {
		found, err := r.reconcile(ctx, s, !r.opts.naive)
		if err != nil {
			return fmt.Errorf("reconcile the %s: %w", s, err)
		}
		r.wiped.Missing += found.Missing
		r.wiped.Resent += found.Resent
	}
	if r.opts.naive {
		return nil
	}
	complete := func(s stage) bool {
		found, err := r.reconcile(ctx, s, false)
		return err == nil && found.Missing == 0
	}
	return r.awaitTables(ctx, "the resent messages", func() bool {
		return complete(payments) && r.outboxIsEmpty(ctx) && complete(shipments)
	})
}

// loseMiddleBlock brings the broker back even if the run is interrupted.
func (r *run) loseMiddleBlock(ctx context.Context, release func()) error {
	for _, p := range r.network.links[roleConsumer][oldBroker].all() {
		p.cut()
		defer p.restore()
	}
	if err := r.sendMiddleBlock(ctx); err != nil {
		return err
	}
	whatever := context.WithoutCancel(ctx)
	if err := r.wipable.Wipe(whatever); err != nil {
		return err
	}
	if (server{addr: r.broker.Host}).answers() {
		return fmt.Errorf("%s still answers, so scripts/services does not run it", r.broker.Host)
	}
	r.pacer.admit(1 + blocksAfterWipe)
	release()
	return r.wipable.Up(whatever)
}

// writeOff marks the orders before end as acked.
func (b *board) writeOff(p plan, end int) {
	for id := range end {
		b.paid.set(id)
		b.shipped.set(id)
		if p.repeated(id) {
			b.repeated.set(id)
		}
	}
}

func (r *run) reconcile(ctx context.Context, s stage, resend bool) (wiped, error) {
	report, err := reconcile.Run(ctx, r.store, reconcile.Config{Topic: r.names.topic(s), Grace: time.Millisecond, Resend: resend})
	if err != nil {
		return wiped{}, err
	}
	return wiped{Missing: report.Missing, Resent: report.Resent}, nil
}
