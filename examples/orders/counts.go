package main

import (
	"context"
	"sync"
	"time"

	"github.com/oncemill/oncemill"
)

// counts tallies the library's events.
type counts struct {
	mu     sync.Mutex
	events map[oncemill.EventKind]int
	// outstanding holds the ids of the messages submitted and not yet settled.
	outstanding map[string]struct{}
	lastSettled time.Time
}

func newCounts() *counts {
	return &counts{events: map[oncemill.EventKind]int{}, outstanding: map[string]struct{}{}}
}

func (c *counts) observe(_ context.Context, e oncemill.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events[e.Kind] += e.Count
	switch e.Kind {
	case oncemill.EventApplied, oncemill.EventDuplicate, oncemill.EventParked, oncemill.EventPublishParked:
		delete(c.outstanding, e.Message.UUID)
		c.lastSettled = time.Now()
	}
}

func (c *counts) expect(messageID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outstanding[messageID] = struct{}{}
}

func (c *counts) touch() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastSettled = time.Now()
}

func (c *counts) progress() (outstanding int, quiet time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.outstanding), time.Since(c.lastSettled)
}

func (c *counts) of(kind oncemill.EventKind) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.events[kind]
}
