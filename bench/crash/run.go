//go:build linux

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/store"
)

const (
	awaitPoll = 10 * time.Millisecond
	// quiet is how long nothing must be delivered before a run counts as drained.
	quiet = time.Second
)

// run is the supervising process's state.
type run struct {
	opts   options
	stderr io.Writer
	names  names

	// moveTo is nil unless the run has a move, and wipable unless it has a wipe.
	broker, moveTo *url.URL
	wipable        *services.Instance
	dbKind         string
	servers        map[services.Name]server
	// clusters has those that fail over, under targetBroker and targetDatabase.
	clusters map[string]*services.Instance
	schedule []fault
	plan     plan

	// db goes through no proxy.
	db         *sql.DB
	store      *store.Store
	dropTables bool
	network    network
	boardFile  *os.File
	board      *board
	fleet      *fleet
	pacer      *pacer

	// done counts the orders through both handlers, and acked the distinct messages through either.
	done, acked atomic.Int64
	started     time.Time
	fired       map[string]int
	stalls      stallWatch
	moveRetries int
	wiped       wiped
}

// execute returns a report and an error together for a run that did not finish.
func execute(ctx context.Context, o options, stderr io.Writer) (*report, error) {
	r := &run{opts: o, stderr: stderr, names: newNames(), fired: map[string]int{}}
	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	defer r.tearDown(ctx)
	if err := r.setUp(ctx); err != nil {
		return nil, err
	}

	r.started = time.Now()
	r.fleet.start(ctx)
	pacing, stopPacing := context.WithCancel(ctx)
	var pace sync.WaitGroup
	pace.Go(func() { r.pace(pacing) })
	if o.planted != (scenario{}) {
		pace.Go(func() { r.watchWaiting(pacing) })
	}
	runErr := r.drive(ctx)
	stopPacing()
	pace.Wait()
	r.fleet.stop()
	if ctx.Err() != nil && o.resume != "" {
		r.dropTables = false
		return nil, errors.New("interrupted; the same command goes on from here")
	}
	if ctx.Err() != nil {
		return nil, errors.New("interrupted")
	}

	rep, err := r.report(ctx, runErr == nil)
	if err == nil && runErr == nil && o.resume != "" {
		err = os.Remove(o.resume)
	}
	if err == nil && runErr == nil && rep.Orders != int64(o.orders) {
		err = fmt.Errorf("the database has %d of the %d orders that it confirmed: does it flush at commit?", rep.Orders, o.orders)
	}
	if err == nil && runErr == nil && len(rep.Missed) > 0 && !o.mustFail() {
		err = fmt.Errorf("the run missed its scenario: %s", strings.Join(rep.Missed, "; "))
	}
	if err = errors.Join(runErr, err); o.keep || err != nil || (rep.violated() && !o.mustFail()) {
		r.dropTables = false
		say(stderr, "the tables %s* are kept", r.names)
	}
	return rep, err
}

func (r *run) drive(ctx context.Context) error {
	first := int(r.board.faults.Load())
	r.pacer.begun.Store(int64(first))
	for i, f := range r.schedule {
		if i < first {
			r.fired[f.String()]++
			continue
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		release := func() { r.pacer.begun.Store(int64(i + 1)) }
		if err := r.await(ctx, "more orders", func() bool { return r.done.Load() >= int64(r.pacer.mark(i)) }); err != nil {
			return err
		}
		if err := r.inject(ctx, f, release); err != nil {
			return fmt.Errorf("%s: %w", f, err)
		}
		r.fired[f.String()]++
		r.board.faults.Add(1)
		if r.opts.verbose {
			say(r.stderr, "%.1fs: %s, with %d orders done", seconds(&r.board.elapsed), f, r.done.Load())
		}
	}
	return r.await(ctx, "the last messages", func() bool { return r.drained(ctx) })
}

// drained holds once all that was sent has been acked, nothing waits, and no repeat is still coming.
func (r *run) drained(ctx context.Context) bool {
	if r.done.Load() < int64(r.plan.Orders) || r.board.repeated.count() < r.pacer.repeats {
		return false
	}
	deliveries := r.board.deliveries.Load()
	backoff.Sleep(ctx, quiet)
	ctx, cancel := context.WithTimeout(ctx, r.opts.patience)
	defer cancel()
	if r.opts.control() {
		// A control must fail by its own flaw, not because it was stopped early.
		sent, err := count(ctx, r.db, "SELECT COUNT(DISTINCT o.id) FROM "+r.names.ledger(payments)+" p JOIN "+
			r.names.orders()+" o ON o.id = p.order_id WHERE o.ships = 1")
		if err != nil || int64(r.board.shipped.count()) < sent {
			return false
		}
	}
	pending, err := count(ctx, r.db, "SELECT (SELECT COUNT(*) FROM "+r.names.outbox()+") + (SELECT COUNT(*) FROM "+r.names.waiting()+")")
	return err == nil && pending == 0 && r.board.deliveries.Load() == deliveries
}

// awaitTables is await for a condition that asks the database, which costs a new connection each time.
func (r *run) awaitTables(ctx context.Context, what string, reached func() bool) error {
	return r.await(ctx, what, func() bool { return backoff.Sleep(ctx, waitingPoll) && reached() })
}

// await polls until reached holds, and gives up when nothing new is acked for too long.
func (r *run) await(ctx context.Context, what string, reached func() bool) error {
	acked, moved := r.acked.Load(), time.Now()
	for !reached() {
		if now := r.acked.Load(); now != acked {
			acked, moved = now, time.Now()
		}
		if time.Since(moved) > r.opts.patience {
			return fmt.Errorf("waited %s for %s, with %d of %d orders done; -v shows the workers' warnings", r.opts.patience, what, r.done.Load(), r.plan.Orders)
		}
		if !backoff.Sleep(ctx, awaitPoll) {
			return ctx.Err()
		}
	}
	return nil
}
