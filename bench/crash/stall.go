//go:build linux

package main

import (
	"sync"
	"time"
)

// stallWatch measures for how long the oldest unfinished order stays the same. A count
// of finished orders would not do: one stuck partition or key hides behind the others.
type stallWatch struct {
	mu     sync.Mutex
	oldest int
	// stuckSince is when oldest last moved, and ledSince when a cluster last got its leader.
	stuckSince, ledSince time.Time
	leaderless           bool
}

// look returns the length of a stall that has just ended.
func (s *stallWatch) look(b *board, p *pacer, now time.Time) (ended time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	oldest := p.oldest(s.oldest)
	admitted := oldest < p.plan.Orders && int64(oldest-oldest%p.plan.Block) < b.allowance.Load()
	if oldest != s.oldest || !admitted || s.stuckSince.IsZero() {
		if !s.stuckSince.IsZero() {
			ended = now.Sub(s.stuckSince)
		}
		s.oldest, s.stuckSince = oldest, now
	}
	if s.leaderless {
		s.ledSince = now
	}
	stuck := now.Sub(s.stuckSince)
	raise(&b.longestStall, int64(stuck))
	raise(&b.longestResume, int64(min(stuck, now.Sub(s.ledSince))))
	return ended
}

// expectElection excuses the stall from now until elected is called.
func (s *stallWatch) expectElection() (elected func()) {
	set := func(leaderless bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leaderless = leaderless
	}
	set(true)
	return func() { set(false) }
}

// passed reports whether every order before id is done.
func (s *stallWatch) passed(id int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.oldest >= id
}
