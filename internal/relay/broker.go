package relay

import (
	"sync/atomic"
	"time"
)

const (
	// batchesInFlight lets reading, publishing and deleting overlap. It is for each
	// broker, so that one which hangs takes no other's turn.
	batchesInFlight = 3
	// fullBrokerWait is how long the loop waits for a broker that has no room, before it goes on with the
	// others. Searching past that broker's rows is costly, and one that is only busy soon has room again.
	fullBrokerWait = 200 * time.Millisecond
)

// broker is one of the relay's publishers.
type broker struct {
	name      string
	publisher *boundedPublisher
	// batches counts those in flight. Only the loop adds to it.
	batches atomic.Int32
	// lastBatchAt is when the loop last did so.
	lastBatchAt time.Time
	// noBurstsUntil is in Unix milliseconds. It is set when a burst has outlasted its lease.
	noBurstsUntil atomic.Int64
}

func (b *broker) isFull() bool { return b.batches.Load() >= batchesInFlight }

// awaitRoom returns when the loop may lease more rows, or false at a shutdown.
func (r *run) awaitRoom() bool {
	for r.running.Err() == nil {
		someRoom, wait := false, time.Duration(0)
		for _, b := range r.brokers {
			if b.isFull() {
				wait = max(wait, fullBrokerWait-time.Since(b.lastBatchAt))
			} else {
				someRoom = true
			}
		}
		var waited <-chan time.Time
		if someRoom && wait == 0 {
			return true
		} else if someRoom {
			waited = time.After(wait)
		}
		select {
		case <-waited:
		case <-r.batchEnded:
		case <-r.running.Done():
		}
	}
	return false
}

// start delivers a batch in the background.
func (r *run) start(b *batch) {
	b.broker.batches.Add(1)
	b.broker.lastBatchAt = time.Now()
	r.goroutines.Go(func() {
		b.deliver()
		b.broker.batches.Add(-1)
		signal(r.batchEnded)
	})
}
