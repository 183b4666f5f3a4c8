package stack

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// outage is an open breaker, with a backlog of fresh and due messages whose probes all fail.
type outage struct {
	breaker
	freshProbes, dueProbes, released atomic.Int64
}

const backlog = 200

func startOutage(ctx context.Context, probeTakes time.Duration) *outage {
	o := &outage{breaker: breaker{report: func(breakerChange) {}}}
	for range failuresToOpen {
		o.failed(errors.New("the other service is down"))
	}
	try := func(m *Message, probes *atomic.Int64) {
		switch probe, err := o.admit(m); {
		case probe:
			probes.Add(1)
			time.Sleep(probeTakes)
			o.endProbe(m, false)
		case err == nil:
			o.released.Add(1)
		}
	}
	for range backlog {
		go try(&Message{Ctx: ctx}, &o.freshProbes)
		go try(&Message{Ctx: ctx, due: &dueRow{}}, &o.dueProbes)
	}
	return o
}

func TestAnOpenBreakerKeepsItsPaceUntilASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := startOutage(t.Context(), 0)
		time.Sleep(15 * time.Second)
		synctest.Wait()
		assert.EqualValues(t, 150, o.freshProbes.Load())
		assert.EqualValues(t, 15, o.dueProbes.Load())
		assert.Zero(t, o.released.Load())

		o.succeeded()
		synctest.Wait()
		assert.EqualValues(t, 2*backlog-150-15, o.released.Load())
	})
}

func TestSlowProbesDoNotPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := startOutage(t.Context(), time.Minute)
		time.Sleep(59 * time.Second)
		assert.EqualValues(t, maxProbes, o.freshProbes.Load()+o.dueProbes.Load())

		o.reset()
		time.Sleep(time.Minute) // for the probes to end
	})
}

// If every ordering key is held by a bad message, no fresh one can run and close the breaker.
func TestABreakerWithNoFreshProbesClosesAfterADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := startOutage(t.Context(), 0)
		isProbe := func(after time.Duration) bool {
			time.Sleep(after)
			m := &Message{Ctx: t.Context(), due: &dueRow{}}
			probe, err := o.admit(m)
			assert.NoError(t, err)
			if probe {
				o.endProbe(m, false)
			}
			return probe
		}
		assert.True(t, isProbe(23*time.Hour))
		o.failed(errors.New("a fresh probe has failed"))
		assert.True(t, isProbe(23*time.Hour))
		assert.False(t, isProbe(2*time.Hour))
		assert.False(t, o.isOpen())
	})
}
