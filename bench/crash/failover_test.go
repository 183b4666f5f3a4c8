//go:build linux

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// The control is the same failover, with a standby that the primary does not wait for.
func TestAFailoverLosesOnlyWhatAnAsynchronousStandbyLacks(t *testing.T) {
	t.Parallel()
	db := testenv.Private(t, testenv.Postgres.Cluster()).URL()
	const flags = "-orders 300 -kills 0 -faults 0 -failover -db-failovers 1 -rolls 0 -resume-within 2m"
	rep := crash(t, testenv.URL(t, testenv.Kafka), db, flags).require(t, 0)
	assert.Zero(t, rep.findings)
	assert.EqualValues(t, 1, rep.Failovers)
	assert.Equal(t, map[string]int{"stall-standby:database": 1, "rejoin:database": 1}, rep.Faults)
	assert.GreaterOrEqual(t, rep.LongestStall, standbyStall.Seconds(), "nothing is acked while the standby is stalled")

	rep = crash(t, testenv.URL(t, testenv.Kafka), db, flags+" -naive").require(t, exitViolation)
	assert.Positive(t, rep.Lost)
	assert.Zero(t, rep.Stuck, "the run was not merely cut short")
}

func TestOneStuckOrderIsAStallWhileOthersMove(t *testing.T) {
	t.Parallel()
	p := plan{Orders: 100, Block: 10}
	b := &board{counters: &counters{}, paid: newBitmap(100), shipped: newBitmap(100)}
	pc := newPacer(p, nil, b, false)
	var watch stallWatch
	now := time.Now()
	pass := func(d time.Duration) {
		now = now.Add(d)
		watch.look(b, pc, now)
	}
	pass(0)
	pass(time.Hour)
	assert.Zero(t, b.longestStall.Load(), "no order was let in")

	b.allowance.Store(100)
	elected := watch.expectElection()
	pass(10 * time.Second)
	elected()
	for id := 1; id < 100; id++ {
		b.paid.set(id)
		pass(time.Second)
	}
	assert.False(t, watch.passed(1))
	b.paid.set(0)
	pass(time.Hour)
	assert.True(t, watch.passed(100))
	assert.EqualValues(t, 109*time.Second, b.longestStall.Load())
	assert.EqualValues(t, 99*time.Second, b.longestResume.Load())
	assert.True(t, (&report{Stalled: true}).violated())
}
