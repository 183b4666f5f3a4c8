package middleware

import (
	"context"
	"sync"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
)

// grouper gathers one handler's messages into groups. Nothing waits for
// company: a free lane takes whatever is queued, and the queue grows only while
// every lane is busy.
type grouper struct {
	handler *handler

	mu    sync.Mutex
	pacer pacer
	queue []*member
	// parts are what is left of groups that broke up. They go first, and take no newcomers.
	parts [][]*member
	busy  int
}

// member is a message that waits for its verdict.
type member struct {
	*job
	verdict chan verdict
	// group is the one it is in now, or nil. The grouper's lock guards it.
	group *group
}

type verdict struct {
	outcome engine.Outcome
	err     error
	// alone sends the message to a transaction of its own.
	alone bool
}

func newGrouper(h *handler, maxSize int) *grouper {
	return &grouper{handler: h, pacer: newPacer(maxSize)}
}

func (gr *grouper) apply(j *job) (engine.Outcome, error) {
	m := &member{job: j, verdict: make(chan verdict, 1)}
	gr.locked(func() { gr.queue = append(gr.queue, m) })

	var v verdict
	select {
	case v = <-m.verdict:
	case <-j.ctx.Done():
		// Its handler may be running, and must have returned before we do.
		gr.locked(func() {
			if m.group != nil {
				m.group.cancel()
			}
		})
		v = <-m.verdict
	}
	if !v.alone {
		return v.outcome, v.err
	}
	outcome, took, err := gr.handler.applyAlone(j)
	gr.locked(func() {
		_ = gr.noteLeak(err)
		if err == nil && outcome == engine.Applied && gr.pacer.bypass() {
			gr.pacer.committed(took)
		}
	})
	return outcome, err
}

// locked runs f under the lock, then starts whatever groups can start.
func (gr *grouper) locked(f func()) {
	gr.mu.Lock()
	defer gr.mu.Unlock()
	f()
	if gr.pacer.bypass() {
		for _, part := range append(gr.parts, gr.queue) {
			dismiss(part, verdict{alone: true})
		}
		gr.parts, gr.queue = nil, nil
	}
	for gr.busy < gr.pacer.lanes && len(gr.parts)+len(gr.queue) > 0 {
		if members := live(gr.next()); len(members) > 0 {
			g := &group{grouper: gr, members: members, running: -1}
			g.ctx, g.cancel = context.WithCancel(context.Background())
			for _, m := range members {
				m.group = g
			}
			gr.busy++
			go g.run()
		}
	}
}

// next removes the next group's members. A second copy of a key stays queued,
// so that it is acked only on the strength of a commit.
func (gr *grouper) next() []*member {
	if len(gr.parts) > 0 {
		part := gr.parts[0]
		gr.parts = gr.parts[1:]
		return part
	}
	size := min(gr.pacer.size, len(gr.queue))
	taken, keys := make([]*member, 0, size), make(map[oncemill.Key]struct{}, size)
	var left []*member
	for _, m := range gr.queue {
		if _, twice := keys[m.record.Key]; twice || len(taken) == size {
			left = append(left, m)
		} else {
			taken, keys[m.record.Key] = append(taken, m), struct{}{}
		}
	}
	gr.queue = left
	return taken
}

// live dismisses the members whose context has ended, and returns the others.
func live(members []*member) []*member {
	alive := make([]*member, 0, len(members))
	for _, m := range members {
		if err := m.ctx.Err(); err != nil {
			m.verdict <- verdict{err: err}
		} else {
			alive = append(alive, m)
		}
	}
	return alive
}

func dismiss(members []*member, v verdict) {
	for _, m := range members {
		m.group = nil
		m.verdict <- v
	}
}

// requeue gives each part another go, as a group of its own.
func (gr *grouper) requeue(parts ...[]*member) {
	for _, part := range parts {
		for _, m := range part {
			m.group = nil
		}
		if len(part) > 0 {
			gr.parts = append(gr.parts, part)
		}
	}
}
