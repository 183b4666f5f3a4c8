package database

import (
	"context"
	"slices"
	"sync"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// unlimitedShare is the share of a pool that has no limit. Three processes with
// this many fit into PostgreSQL's default of 100 connections.
const unlimitedShare = 32

// shareOf returns how many of a pool's connections one kind of work may use.
// Messages that wait for a lock would otherwise take them all, and leave none for
// the service's own requests and health checks, or for the relay.
func shareOf(limit int) int {
	if limit <= 0 {
		return unlimitedShare
	}
	return max(1, limit-max(1, min(limit/4, 2), limit/8))
}

// Share admits work in the order of its arrival. It asks the pool for its limit
// each time, because a program may set that after it has made the store. That is
// why it is not a semaphore.Weighted, whose size is fixed.
type Share struct {
	mu      sync.Mutex
	taken   int
	waiting []chan struct{}
}

// Enter waits for a place. Unless it fails, Leave must follow.
func (s *Share) Enter(ctx context.Context, pool dbconn.Pool) error {
	admitted := make(chan struct{})
	s.update(pool, func() { s.waiting = append(s.waiting, admitted) })
	select {
	case <-admitted:
		return nil
	case <-ctx.Done():
	}
	s.update(pool, func() {
		if i := slices.Index(s.waiting, admitted); i >= 0 {
			s.waiting = slices.Delete(s.waiting, i, i+1)
		} else {
			s.taken--
		}
	})
	return ctx.Err()
}

// Leave gives a place back.
func (s *Share) Leave(pool dbconn.Pool) { s.update(pool, func() { s.taken-- }) }

// update runs f under the lock, then admits all who fit.
func (s *Share) update(pool dbconn.Pool, f func()) {
	places := shareOf(pool.Stats().Limit)
	s.mu.Lock()
	defer s.mu.Unlock()
	for f(); s.taken < places && len(s.waiting) > 0; s.taken++ {
		close(s.waiting[0])
		s.waiting = s.waiting[1:]
	}
}
