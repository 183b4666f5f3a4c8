package rabbitmq

import (
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill/internal/broker/window"
)

// acker sends one channel's acks. Those that pile up while it writes go out as
// one ack, as far as no unacked message lies between them.
type acker struct {
	ch   amqp091.Acknowledger
	tags window.Offsets
	// acked never fills: the broker sends no more than the prefetch until it
	// has had acks, and those have left this queue.
	acked chan int64
	ended chan struct{}
}

func newAcker(ch amqp091.Acknowledger, prefetch int) *acker {
	return &acker{ch: ch, acked: make(chan int64, prefetch), ended: make(chan struct{})}
}

// track notes a delivery and returns its window callback.
func (a *acker) track(tag uint64) func(window.Outcome) {
	a.tags.Track(int64(tag))
	return func(outcome window.Outcome) {
		if outcome == window.Acked {
			a.acked <- int64(tag)
		}
	}
}

func (a *acker) run() {
	defer close(a.ended)
	var batch []int64
	for tag := range a.acked {
		batch = append(batch[:0], tag)
		for range len(a.acked) {
			batch = append(batch, <-a.acked)
		}
		a.send(batch)
	}
}

// send ignores errors: they mean that the channel is gone, and the broker
// then delivers those messages again.
func (a *acker) send(batch []int64) {
	var firstUnacked, upTo int64
	for _, tag := range batch {
		firstUnacked = a.tags.Ack(tag)
	}
	for _, tag := range batch {
		if tag < firstUnacked {
			upTo = max(upTo, tag)
		} else {
			_ = a.ch.Ack(uint64(tag), false)
		}
	}
	if upTo > 0 {
		_ = a.ch.Ack(uint64(upTo), true)
	}
}

// flush sends what is left and stops. No callback may run after it begins.
func (a *acker) flush() {
	close(a.acked)
	<-a.ended
}
