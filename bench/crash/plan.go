//go:build linux

package main

import "fmt"

// plan says what is submitted. Every process derives the same answers from it.
//
// Orders are numbered from 0 and committed in blocks. An account, which is the
// ordering key, has four orders: two in one block and two in the next, both
// from one producer. So its orders must be applied in the order of their ids.
type plan struct {
	Orders int
	// Block is the even number of orders in a producer's transaction.
	Block int
	// Ship is the percentage of accounts that the second handler hears of.
	Ship int
	Seed uint64
	// These count the planted orders. See [plan.plantings].
	Flaky, Bad, Fatal int
}

const (
	minBlock, maxBlock = 2, 400
	// The purposes of random draws, which keep them independent.
	drawRepeat, drawRollback, drawShip, drawPlant = 1, 2, 3, 4
	// outageOrders are kept for each outage. They have a hundred ordering keys or
	// more, so that some consumer sees enough different messages fail to open its breaker.
	outageOrders = 400
	// turnBlocks is the least number of blocks in a run with a move or a wipe, which takes a few of them.
	turnBlocks = 32
)

// newPlan leaves at least two blocks for each fault, so that each meets traffic.
func newPlan(o options, faults int) (plan, error) {
	shares := 2 * (faults + 1)
	if o.turns() {
		shares = max(shares, turnBlocks)
	}
	kept := o.planted.Outages * outageOrders
	if o.orders < shares*minBlock+kept {
		return plan{}, fmt.Errorf("%d faults need -orders %d or more; or lower -kills and -faults", faults, shares*minBlock+kept)
	}
	return plan{
		Orders: o.orders, Block: min((o.orders-kept)/shares, maxBlock) &^ 1, Ship: o.ship, Seed: o.seed,
		Flaky: o.planted.Flaky, Bad: o.planted.Bad, Fatal: o.planted.Fatal,
	}, nil
}

func (p plan) blocks() int { return (p.Orders + p.Block - 1) / p.Block }

// middle is the first order of the block that a move or a wipe meets in the broker. The next block has the same accounts.
func (p plan) middle() int { return (p.Orders/(4*p.Block) + 1) * 2 * p.Block }

func (p plan) producer(block int) int { return block / 2 % producers }

// ids returns the orders of a block for which keep is true.
func (p plan) ids(block int, keep func(id int) bool) []int {
	var ids []int
	for id := block * p.Block; id < min((block+1)*p.Block, p.Orders); id++ {
		if keep(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// account also serves a rolled-back order, whose id is the complement of a real one's.
func (p plan) account(id int) int {
	id = max(id, ^id)
	return id/(2*p.Block)*(p.Block/2) + id%(p.Block/2)
}

// repeated holds for one order in every ten.
func (p plan) repeated(id int) bool { return p.draw(drawRepeat, id/10, 10) == id%10 }

// twinned holds if the repeat races the original, under a key of its own so
// that another consumer may get it. Only an account's first order can do that
// without overtaking another.
func (p plan) twinned(id int) bool { return p.repeated(id) && id%(2*p.Block) < p.Block/2 }

// rolledBack returns the orders of the transaction that is rolled back ahead of
// a block. One block in every four has such a transaction.
func (p plan) rolledBack(block int) []int {
	if p.draw(drawRollback, block/4, 4) != block%4 {
		return nil
	}
	ids := p.ids(block, func(id int) bool { return id%p.Block%10 == 0 })
	for i := range ids {
		ids[i] = ^ids[i]
	}
	return ids
}

func (p plan) ships(id int) bool { return p.draw(drawShip, p.account(id), 100) < p.Ship }

// draw returns a number below n. It mixes its inputs as SplitMix64 does.
func (p plan) draw(purpose uint64, index, n int) int {
	x := (p.Seed*4+purpose)*0xd1342543de82ef95 + uint64(index)*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return int((x ^ x>>31) % uint64(n))
}
