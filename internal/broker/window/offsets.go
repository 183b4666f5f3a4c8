package window

import (
	"slices"
	"sync"
)

// Offsets finds how far one partition of a log may be committed when its
// messages are acked out of order. It stores only the offsets that are still
// unacked, so the window bounds its size however long one of them takes.
//
// The zero value is ready, and safe for concurrent use. Start a new one
// whenever the partition is read again from its committed offset.
type Offsets struct {
	mu      sync.Mutex
	unacked []int64 // ascending
	end     int64   // one past the highest offset tracked
	started bool
}

// Track records that offset was read. Call it before [Source.Add], in the
// order of the log. Gaps, as compaction and transactions leave, are fine.
func (o *Offsets) Track(offset int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if i, found := slices.BinarySearch(o.unacked, offset); !found {
		o.unacked = slices.Insert(o.unacked, i, offset)
	}
	o.end = max(o.end, offset+1)
	o.started = true
}

// Skip records that nothing more is to be delivered below next, as after aborted
// records, and returns what [Offsets.Next] now would.
func (o *Offsets) Skip(next int64) int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.end = max(o.end, next)
	o.started = true
	return o.next()
}

// Ack records that offset is done, and returns what [Offsets.Next] now would.
func (o *Offsets) Ack(offset int64) (next int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if i, found := slices.BinarySearch(o.unacked, offset); found {
		o.unacked = cut(o.unacked, i)
	}
	return o.next()
}

// Next returns the offset to resume from: every tracked offset below it is
// acked. ok is false until something has been tracked.
func (o *Offsets) Next() (next int64, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.next(), o.started
}

func (o *Offsets) next() int64 {
	if len(o.unacked) > 0 {
		return o.unacked[0]
	}
	return o.end
}
