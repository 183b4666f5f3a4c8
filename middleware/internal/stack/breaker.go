package stack

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
)

const (
	// failuresToOpen is how many different fresh messages must fail, with no success in between.
	failuresToOpen = 20
	// Probes start at the fastest interval, to get through a run of bad messages, and
	// reach the slowest once the breaker has been open for 100 times that.
	fastestProbes, slowestProbes = 100 * time.Millisecond, time.Second
	// maxProbes bounds the probes that run at once, where each takes long to fail.
	maxProbes = 4
)

// breaker notices that a handler's failures are not its messages' fault. While it is
// open, messages wait here, so the window fills and the backlog stays with the broker.
// One at a time is let through as a probe, and the first success closes it.
//
// Only a fresh message's first failure counts towards opening it. Messages that keep
// failing in the waiting table would otherwise open it whenever the topic is quiet.
type breaker struct {
	report func(breakerChange)
	// failures is atomic so that a healthy consumer takes no lock.
	failures atomic.Int64

	mu       sync.Mutex
	openedAt time.Time
	// fresh and due are the messages that wait. Each is told whether it is a probe.
	fresh, due []chan bool
	// dueIsNext makes probes alternate between the two.
	dueIsNext bool
	probes    int
	nextProbe time.Time
	timer     *time.Timer
}

// breakerChange is an opening, with its cause, or else a closing.
type breakerChange struct {
	cause   error
	openFor time.Duration
	// stopped is set if the consumer has stopped, and nothing has healed.
	stopped bool
}

func (b *breaker) isOpen() bool { return b.failures.Load() >= failuresToOpen }

func (b *breaker) failed(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures.Add(1) == failuresToOpen {
		b.openedAt = time.Now()
		b.nextProbe = b.openedAt.Add(fastestProbes)
		b.report(breakerChange{cause: cause})
	}
}

func (b *breaker) succeeded() {
	if b.failures.Load() > 0 {
		b.close(false)
	}
}

func (b *breaker) reset() { b.close(true) }

func (b *breaker) close(stopped bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures.Swap(0) < failuresToOpen {
		return
	}
	for _, turn := range slices.Concat(b.fresh, b.due) {
		turn <- false
	}
	if b.fresh, b.due = nil, nil; b.timer != nil {
		b.timer.Stop()
	}
	b.report(breakerChange{openFor: time.Since(b.openedAt), stopped: stopped})
}

// admit waits while the breaker is open. If the message is a probe, endProbe must follow.
func (b *breaker) admit(m *Message) (probe bool, err error) {
	if !b.isOpen() {
		return false, nil
	}
	turn, queue := make(chan bool, 1), &b.fresh
	if m.due != nil {
		queue = &b.due
	}
	b.update(func() {
		if b.isOpen() {
			*queue = append(*queue, turn)
		} else {
			turn <- false
		}
	})
	if probe, err = await(m, turn); err == nil {
		return probe, nil
	}
	b.update(func() {
		if i := slices.Index(*queue, turn); i >= 0 {
			*queue = slices.Delete(*queue, i, i+1)
		} else if <-turn {
			b.probes--
		}
	})
	return false, err
}

// endProbe takes whether the probe was a repeat. That has asked nothing of the handler,
// so the next one need not wait.
func (b *breaker) endProbe(repeat bool) {
	b.update(func() {
		if b.probes--; repeat {
			b.nextProbe = time.Time{}
		}
	})
}

// update runs f under the lock, then starts a probe if it is time for one.
func (b *breaker) update(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	for len(b.fresh)+len(b.due) > 0 && b.probes < maxProbes {
		if wait := time.Until(b.nextProbe); wait > 0 {
			if b.timer != nil {
				b.timer.Stop()
			}
			b.timer = time.AfterFunc(wait, func() { b.update(func() {}) })
			return
		}
		b.probes++
		b.nextProbe = time.Now().Add(min(max(time.Since(b.openedAt)/100, fastestProbes), slowestProbes))
		b.takeProbe() <- true
	}
}

// takeProbe prefers the newest fresh message, which is the likeliest to be past a run of bad ones.
func (b *breaker) takeProbe() (turn chan bool) {
	if len(b.due) > 0 && (b.dueIsNext || len(b.fresh) == 0) {
		turn, b.due, b.dueIsNext = b.due[0], b.due[1:], false
		return turn
	}
	last := len(b.fresh) - 1
	turn, b.fresh, b.dueIsNext = b.fresh[last], b.fresh[:last], true
	return turn
}

func (s *Stack) reportBreaker(c *consumer, change breakerChange) {
	ctx, log := context.Background(), s.engine.Logger()
	event := oncemill.Event{Kind: oncemill.EventResumed, Key: oncemill.Key{Consumer: c.name}, Duration: change.openFor}
	if change.cause != nil {
		event.Kind, event.Err = oncemill.EventSlowed, change.cause
		log.ErrorContext(ctx, "many different messages have failed in a row, so the consumer slows to probes until one succeeds",
			"consumer", c.name, "error", brief(change.cause))
	} else if !change.stopped {
		log.InfoContext(ctx, "a message has succeeded, so the consumer is back at full speed", "consumer", c.name, "slowedFor", change.openFor)
	}
	s.noteSlowed(c, change.cause != nil)
	s.engine.Observe(ctx, event)
}
