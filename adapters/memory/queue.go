package memory

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/broker/window"
)

// queue holds the messages that one group has yet to take, oldest first.
type queue struct {
	mu      sync.Mutex
	records []record
	// grown is closed and replaced whenever records are added.
	grown chan struct{}
	// These are for Backlog, and for oncetest: see simulated.go.
	members, added, acked atomic.Int64
}

func newQueue(records []record) *queue {
	q := &queue{records: records, grown: make(chan struct{})}
	q.added.Store(int64(len(records)))
	return q
}

// feed moves records into one member's window until ctx ends. What the member
// leaves unacked goes back in one step, so the next member sees it in order.
func (q *queue) feed(ctx context.Context, topic string, win *window.Window) {
	var (
		mu      sync.Mutex
		unacked []record
	)
	keep := func(r record) {
		mu.Lock()
		defer mu.Unlock()
		unacked = append(unacked, r)
	}
	src := win.Source(ctx)
	for {
		r, ok := q.take(ctx)
		if !ok {
			break
		}
		err := src.Add(window.Item{
			Message:  r.msg,
			Delivery: oncemill.Delivery{Topic: topic, Offset: r.offset, Count: r.deliveries + 1, Time: r.published},
			Done: func(outcome window.Outcome) {
				if outcome != window.Acked {
					r.deliveries++
					keep(r)
				} else {
					q.acked.Add(1)
				}
			},
		})
		if err != nil {
			keep(r)
			break
		}
	}
	src.Close()
	q.restore(unacked)
}

func (q *queue) take(ctx context.Context) (record, bool) {
	for {
		q.mu.Lock()
		if len(q.records) > 0 {
			r := q.records[0]
			clear(q.records[:1])
			q.records = q.records[1:]
			q.mu.Unlock()
			return r, true
		}
		grown := q.grown
		q.mu.Unlock()
		select {
		case <-grown:
		case <-ctx.Done():
			return record{}, false
		}
	}
}

func (q *queue) push(records []record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.records = append(q.records, records...)
	q.added.Add(int64(len(records)))
	q.wake()
}

func (q *queue) restore(records []record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.records = append(records, q.records...)
	slices.SortFunc(q.records, func(a, b record) int { return cmp.Compare(a.offset, b.offset) })
	q.wake()
}

func (q *queue) wake() {
	close(q.grown)
	q.grown = make(chan struct{})
}
