//go:build linux

package main

import (
	"math/bits"
	"sync/atomic"
)

const maxBacklog = 20_000

// pacer spreads the faults evenly over the orders. A fault waits for its share
// of them to be done, and the producers wait for the faults.
type pacer struct {
	plan   plan
	faults int
	board  *board
	// unshipped has the orders that are done once they are paid.
	unshipped bitmap
	// repeats is how many orders are submitted twice.
	repeats int
	// begun is how many faults have been set up.
	begun atomic.Int64
}

// newPacer does not wait for the shipments of a control, which loses some for good.
func newPacer(p plan, faults int, b *board, control bool) *pacer {
	pc := &pacer{plan: p, faults: faults, board: b, unshipped: newBitmap(p.Orders)}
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
		n += bits.OnesCount64(p.board.paid[i].Load() & (p.board.shipped[i].Load() | p.unshipped[i].Load()))
	}
	return n
}

func (b bitmap) count() (n int) {
	for i := range b {
		n += bits.OnesCount64(b[i].Load())
	}
	return n
}

// mark is how many orders must be done before fault i begins.
func (p *pacer) mark(i int) int { return (i + 1) * p.plan.Orders / (p.faults + 1) }

// allowance bounds the backlog, and holds back a block for each fault to come.
func (p *pacer) allowance(done, begun int) int {
	backlog := min(4*p.mark(0), maxBacklog)
	return min(min(done, p.mark(begun))+backlog, p.plan.Orders-(p.faults-begun)*p.plan.Block)
}
