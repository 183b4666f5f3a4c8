package rocketmq

import (
	"sync/atomic"

	"github.com/oncemill/oncemill/internal/broker/window"
)

// progress is how far one reading of a queue has come, and how much of that the broker knows.
type progress struct {
	offsets window.Offsets
	// committed is the offset that the broker has, or -1 when that is in doubt.
	committed atomic.Int64
	changed   chan struct{}
}

func newProgress(from int64) *progress {
	p := &progress{changed: make(chan struct{}, 1)}
	p.committed.Store(from)
	return p
}

func (p *progress) ack(offset int64) {
	p.offsets.Ack(offset)
	signal(p.changed)
}

// skipTo passes over offsets that were filtered out or have expired.
func (p *progress) skipTo(next int64) {
	p.offsets.Track(next - 1)
	p.ack(next - 1)
}

func (p *progress) recommit() {
	p.committed.Store(-1)
	signal(p.changed)
}
