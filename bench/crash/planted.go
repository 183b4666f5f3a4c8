//go:build linux

package main

import (
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"github.com/oncemill/oncemill"
)

// defect is what is wrong with a planted order.
type defect int

const (
	// flaky fails for a while, and then succeeds.
	flaky defect = iota
	// failing gives a plain error until its attempts are used up.
	failing
	// rejected fails like a flaky order, and then gives a permanent error.
	rejected
	// fatal ends the process.
	fatal
)

// letterReason is the reason of the dead letter that the order must become, or "" if it must be applied.
func (d defect) letterReason() string {
	return [...]string{flaky: "", failing: "failed", rejected: "failed", fatal: "crashed"}[d]
}

const (
	// A flaky order fails for this long, and this often by itself, apart from failing batches.
	// Both are past the guard's tries in memory, so the order must go to the waiting table.
	flakyFor, flakyTries = 3 * time.Second, 6
	// exitNotice lets a signal land that was aimed at a worker just before it met a fatal order.
	exitNotice = 100 * time.Millisecond
)

var (
	errFlaky  = errors.New("this order fails for a while")
	errBad    = errors.New("this order fails for good")
	errOutage = errors.New("the service that the handler calls is down")
)

// planting is an order that one of the handlers does not simply apply.
type planting struct {
	defect defect
	stage  stage
	// index is the order's place in [board.tries].
	index int
}

func (p plan) planted() int { return p.Flaky + p.Bad + p.Fatal }

// plantings returns the planted orders by id. Each has a later order of its account in
// its own block, which must wait behind it. Those that end as dead letters take longest,
// so they are in the first half of the run, where their tries meet the faults that follow.
func (p plan) plantings() map[int]planting {
	random := rand.New(rand.NewPCG(p.Seed, drawPlant))
	all := make(map[int]planting, p.planted())
	for len(all) < p.planted() {
		next, among := planting{flaky, payments, len(all)}, p.Orders
		if next.index < p.Fatal {
			next.defect, among = fatal, p.Orders/2
		} else if bad := next.index - p.Fatal; bad < p.Bad {
			next.defect, among = []defect{rejected, failing}[bad%2], p.Orders/2
		}
		id := random.IntN(among)
		if _, taken := all[id]; taken || id%p.Block >= p.Block/2 || id+p.Block/2 >= p.Orders {
			continue
		}
		if p.ships(id) && random.IntN(2) == 0 {
			next.stage = shipments
		}
		all[id] = next
	}
	return all
}

// fail returns the error of a handler that has written the effects of ids, or ends the process.
func (w *worker) fail(s stage, ids []int) (err error) {
	if w.board.outage.Load() {
		err = errOutage
	}
	for _, id := range ids {
		if p, ok := w.plantings[id]; ok && p.stage == s && err == nil {
			err = w.act(p, len(ids) == 1)
		}
	}
	if err != nil {
		w.board.failures.Add(1)
	}
	return err
}

func (w *worker) act(p planting, alone bool) error {
	tries := &w.board.tries[p.index]
	tries.first.CompareAndSwap(0, time.Now().UnixNano())
	early := tries.alone.Load() < flakyTries || time.Since(time.Unix(0, tries.first.Load())) < flakyFor
	if alone {
		tries.alone.Add(1)
	}
	switch {
	case p.defect == fatal:
		w.board.slots[w.Slot].ready.Store(false)
		w.board.notePeak(w.Slot, os.Getpid())
		time.Sleep(exitNotice)
		os.Exit(exitFatalOrder)
	case p.defect == rejected && !early:
		return oncemill.Permanent(errBad)
	case p.defect != flaky:
		return errBad
	case early:
		return errFlaky
	}
	return nil
}
