//go:build linux

package main

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/services"
)

// The audit's idea of order holds only if the plan keeps these rules.
func TestPlanPromisesOnlyAnOrderThatItSubmits(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for seed := range uint64(30) {
		p, err := newPlan(options{orders: 200 + 10*random.IntN(300), ship: 50, seed: seed}, random.IntN(40))
		require.NoError(t, err)
		owners := map[int]int{}
		orders, repeats := 0, 0
		for block := range p.blocks() {
			for _, id := range p.ids(block, func(int) bool { return true }) {
				owner, seen := owners[p.account(id)]
				if seen && (owner != p.producer(block) || p.twinned(id)) {
					t.Fatalf("%+v: order %d may overtake another of its account", p, id)
				}
				owners[p.account(id)] = p.producer(block)
				orders++
				if p.repeated(id) {
					repeats++
				}
			}
			for _, id := range p.rolledBack(block) {
				require.Negative(t, id, "a rolled-back order is no real one")
			}
		}
		assert.Equal(t, p.Orders, orders)
		assert.Equal(t, p.Orders/10, repeats)
	}
}

func TestEachPlantedOrderHasAnotherBehindIt(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	for seed := range uint64(100) {
		o := options{orders: 100 + random.IntN(3000), ship: 50, seed: seed}
		o.planted = scenario{Bad: o.orders/ordersPerPlanting - 3, Flaky: 2, Fatal: 1}
		p, err := newPlan(o, random.IntN(20))
		require.NoError(t, err)
		plantings := p.plantings()
		require.Len(t, plantings, o.orders/ordersPerPlanting)
		require.Equal(t, plantings, p.plantings(), "every process must find the same")
		for id, planted := range plantings {
			require.Less(t, id+p.Block/2, p.Orders)
			require.Equal(t, p.account(id), p.account(id+p.Block/2))
			require.True(t, planted.stage == payments || p.ships(id))
		}
	}
}

func TestSeedFixesTheSchedule(t *testing.T) {
	t.Parallel()
	schedule := func(seed uint64) []fault {
		o := options{seed: seed, kills: len(killFaults), faults: len(otherFaults), serverKills: 2}
		return newSchedule(o, true, []services.Name{services.Kafka}, nil)
	}
	assert.Len(t, schedule(1), len(killFaults)+len(otherFaults)+2)
	first := schedule(1)
	assert.Equal(t, first, schedule(1))
	assert.NotEqual(t, first, schedule(2))
}
