//go:build linux

package main

import (
	"math/bits"
	"slices"
	"sync/atomic"
)

const maxBacklog = 20_000

// pacer spreads the faults evenly over the orders. A fault waits for its share
// of them to be done, and the producers wait for the faults.
type pacer struct {
	plan   plan
	faults int
	// kept[i] is how many orders are kept for the outages among the first i faults.
	kept  []int
	board *board
	// unshipped has the orders that are done once they are paid.
	unshipped bitmap
	// repeats is how many orders are submitted twice.
	repeats int
	// backlog is how far the producers may be ahead.
	backlog int
	// begun is how many faults have been set up.
	begun atomic.Int64
	// turn is the index of the move or the wipe, or -1. Until it ends, no order from ceiling on is let in.
	turn    int
	ceiling atomic.Int64
}

// newPacer does not wait for the shipments of a control, which loses some for good.
func newPacer(p plan, schedule []fault, b *board, control bool) *pacer {
	pc := &pacer{plan: p, faults: len(schedule), kept: make([]int, len(schedule)+1), board: b, unshipped: newBitmap(p.Orders)}
	pc.turn = slices.IndexFunc(schedule, func(f fault) bool { return f.action == move || f.action == wipe })
	if pc.admitAll(); pc.turn >= 0 {
		pc.admit(0)
	}
	for i, f := range schedule {
		if pc.kept[i+1] = pc.kept[i]; f.action == outage {
			pc.kept[i+1] += outageOrders
		}
	}
	pc.backlog = min(4*pc.mark(0), maxBacklog)
	if slices.ContainsFunc(schedule, func(f fault) bool { return f.action == rejoin }) {
		// A rejoin waits until the backlog is done, and would leave the next faults little to meet.
		pc.backlog = min(pc.mark(0), maxBacklog)
	}
	for id, planted := range p.plantings() {
		if planted.stage == payments && planted.defect != flaky {
			pc.unshipped.set(id)
		}
	}
	for id := range p.Orders {
		if control || !p.ships(id) {
			pc.unshipped.set(id)
		}
		if p.repeated(id) {
			pc.repeats++
		}
	}
	return pc
}

// done counts the orders that have been through both handlers.
func (p *pacer) done() (n int) {
	for i := range p.unshipped {
		n += bits.OnesCount64(p.doneWord(i))
	}
	return n
}

// oldest returns the first order that is not done, given that all before from are.
func (p *pacer) oldest(from int) int {
	for i := from / 64; i < len(p.unshipped); i++ {
		if left := ^p.doneWord(i); left != 0 {
			return i*64 + bits.TrailingZeros64(left)
		}
	}
	return p.plan.Orders
}

func (p *pacer) doneWord(i int) uint64 {
	return p.board.paid[i].Load() & (p.board.shipped[i].Load() | p.unshipped[i].Load())
}

func (b bitmap) count() (n int) {
	for i := range b {
		n += bits.OnesCount64(b[i].Load())
	}
	return n
}

// mark is how many orders must be done before fault i begins.
func (p *pacer) mark(i int) int {
	return (i+1)*(p.plan.Orders-p.kept[p.faults])/(p.faults+1) + p.kept[i]
}

// allowance bounds the backlog, and holds back a block for each fault to come.
// Nothing gets done during an outage, so its orders are let in on top of the backlog.
func (p *pacer) allowance(done, begun int) int {
	done += p.kept[begun] - p.kept[max(begun-1, 0)]
	heldBack := (p.faults-begun)*p.plan.Block + p.kept[p.faults] - p.kept[begun]
	ceiling := int(p.ceiling.Load()) - max(p.turn-begun, 0)*p.plan.Block
	if ceiling > p.plan.middle() && ceiling < p.plan.Orders {
		return ceiling // The turn is under way, and its orders are let in on top of the backlog.
	}
	return min(min(done, p.mark(begun))+p.backlog, p.plan.Orders-heldBack, ceiling)
}

// admit sets the ceiling that many blocks past the plan's middle.
func (p *pacer) admit(blocks int) { p.ceiling.Store(int64(p.plan.middle() + blocks*p.plan.Block)) }

func (p *pacer) admitAll() { p.ceiling.Store(int64(p.plan.Orders)) }
