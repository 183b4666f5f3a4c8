package stack

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// consumer is this process's state for one consumer name.
type consumer struct {
	name         string
	breaker      breaker
	share        share
	keys         keyLocks
	lookups      keyLookups
	registration registration
	// attached is the last subscription that the poller was given, which spares most messages its lock.
	attached atomic.Pointer[subscription.Subscription]

	mu sync.Mutex
	// emptyAt is when the poller began the read that last found no waiting row. It is
	// zero if there was one, or if this process has begun to add one since.
	emptyAt time.Time
	// surveyedAt is when the poller began its last read, or was last asked for one.
	surveyedAt time.Time
	// adding counts the rows that are being added, and addedAt is when one last was.
	adding  int
	addedAt time.Time
	// setAsideAt is when a message last ran out of quick tries.
	setAsideAt time.Time
}

func (s *Stack) consumerNamed(name string) *consumer {
	c, ok := s.consumers.Load(name)
	if !ok {
		fresh := &consumer{name: name}
		fresh.breaker.report = func(change breakerChange) { s.reportBreaker(fresh, change) }
		fresh.breaker.letsAllThrough = s.simulated()
		c, _ = s.consumers.LoadOrStore(name, fresh)
	}
	return c.(*consumer)
}

// trustEmptyFor is how long "no waiting rows" holds if the poller cannot confirm it.
const trustEmptyFor = tables.WaitingSeenWithin

// knownEmpty reports whether no waiting row can be ahead of a message, whose partition this
// process has had since ownedSince. Only an earlier owner, or this process, can have stored
// an earlier message of its key. askAgain is set once for each newly taken partition.
func (c *consumer) knownEmpty(ownedSince time.Time) (empty, askAgain bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if askAgain = ownedSince.After(c.surveyedAt); askAgain {
		c.surveyedAt = ownedSince
	}
	return c.emptyAt.After(ownedSince) && time.Since(c.emptyAt) < trustEmptyFor, askAgain
}

// noteSurvey takes the answer of a read that began at start.
func (c *consumer) noteSurvey(start time.Time, hasRows bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.surveyedAt, c.emptyAt = start, time.Time{}
	if !hasRows && c.adding == 0 && c.addedAt.Before(start) {
		c.emptyAt = start
	}
}

// whileAdding runs a write that adds a row. Even one that fails may have added it.
func (c *consumer) whileAdding(write func() error) error {
	c.mu.Lock()
	c.adding, c.emptyAt = c.adding+1, time.Time{}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.adding, c.addedAt = c.adding-1, time.Now()
	}()
	return write()
}

func (c *consumer) noteSetAside() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setAsideAt = time.Now()
}

func (c *consumer) justSetAside() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.setAsideAt) < 5*quickTries
}
