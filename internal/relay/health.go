package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

const (
	firstPause = 100 * time.Millisecond
	// outageStreak is how many unexplained failures in a row count as an outage.
	outageStreak = 16
	// maxTracked bounds the topics and the rows that are remembered.
	maxTracked = 10_000
)

// health tells a broker's outage from a bad row, and backs off from both.
type health struct {
	cfg Config

	mu       sync.Mutex
	topics   map[string]*topicHealth
	suspects map[int64]suspect
	// batchSize shrinks when publishing times out, so a slow broker still makes progress.
	batchSize int
}

type topicHealth struct {
	// confirmed counts the calls that the broker has confirmed.
	confirmed int64
	// streak counts the rows that have failed since the last of them.
	streak int
	// outages counts the pauses since then, and so sets the length of the next.
	outages     int
	pausedUntil time.Time
}

// suspect is a row that has failed for no stated reason.
type suspect struct {
	failures int
	// confirmed is its topic's count at the last failure.
	confirmed int64
}

// verdict is what to do with a row that failed.
type verdict struct {
	park bool
	// attemptsUsed is 1 if the row is to blame, and else 0.
	attemptsUsed int
	// failures sets the length of the pause.
	failures int
}

func newHealth(cfg Config) *health {
	return &health{cfg: cfg, topics: map[string]*topicHealth{}, suspects: map[int64]suspect{}, batchSize: cfg.BatchSize}
}

func isOutage(err error) bool {
	return errors.Is(err, oncemill.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

func (h *health) topic(name string) *topicHealth {
	t := h.topics[name]
	if t == nil {
		if len(h.topics) >= maxTracked {
			clear(h.topics)
		}
		t = &topicHealth{}
		h.topics[name] = t
	}
	return t
}

func (h *health) pause(failures int) time.Duration {
	return backoff.Delay(failures, min(firstPause, h.cfg.MaxBackoff), h.cfg.MaxBackoff)
}

// confirmed notes that the broker took messages for a topic.
func (h *health) confirmed(topic string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.topic(topic)
	*t = topicHealth{confirmed: t.confirmed + 1}
	h.batchSize = min(h.batchSize+1+h.batchSize/4, h.cfg.BatchSize)
}

// failed judges one row's failure. A publisher that is not ours does not say whose
// fault it was. So the failure counts as an attempt only if other messages of the
// topic were published since this row last failed. If none were, the topic is
// probably at fault, and the row waits.
func (h *health) failed(row *tables.OutboxRow, err error, now time.Time) verdict {
	outage := isOutage(err)
	if !outage && oncemill.IsPermanent(err) {
		return verdict{park: true}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.topic(row.Topic)
	if errors.Is(err, wire.ErrNoGroup) {
		// The topic is not paused: its new rows hold up their ordering keys until they are set aside.
		t.outages++
		return verdict{failures: t.outages}
	}
	t.streak++
	if errors.Is(err, context.DeadlineExceeded) {
		h.batchSize = max(h.batchSize/2, 1)
	}
	if (outage || t.streak >= outageStreak) && !now.Before(t.pausedUntil) {
		t.outages++
		t.pausedUntil = now.Add(h.pause(t.outages))
	}
	if outage {
		return verdict{failures: max(t.outages, 1)}
	}

	last, seen := h.suspects[row.ID]
	if len(h.suspects) >= maxTracked {
		clear(h.suspects)
	}
	h.suspects[row.ID] = suspect{last.failures + 1, t.confirmed}
	v := verdict{failures: last.failures + 1}
	if seen && t.confirmed > last.confirmed {
		v.attemptsUsed = 1
		v.park = row.Attempts+1 >= h.cfg.MaxAttempts
	}
	return v
}

// limits returns how many rows to lease next, and which topics to leave alone.
func (h *health) limits(now time.Time) (rows int, paused []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for name, t := range h.topics {
		if now.Before(t.pausedUntil) {
			paused = append(paused, name)
		}
	}
	return h.batchSize, paused
}
