package stack

// This file is what follows from a failure. The engine has already said what kind of
// failure it was: internal/engine/failure.go explains how. The first row that fits decides:
//
//	the failure                          uses an attempt   the message
//	part of the work has committed       yes               is parked, even in a shutdown (retry.go)
//	a shutdown or a rebalance            no                is nacked (retry.go)
//	something is unavailable             no                is tried again within a minute
//	permanent, such as a mismatch        yes               is parked
//	too early, and woken ahead of time   no                waits on for its scheduled try
//	any other, with the breaker open     no                is tried again as a probe
//	the last attempt, or a second hang   yes               is parked
//	anything else                        yes               is tried again after a growing pause
//
// A message whose group failed gets here only if the failure is its own, or touches
// every member. internal/grouping runs the others again without telling the stack.

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/store"
)

const (
	// quickTries is how long a message may pause in memory, where it holds a place in the window.
	quickTries = time.Second
	// longestInMemory caps the default pause of a message that cannot wait in the table.
	longestInMemory = 10 * time.Second
	// longestInOutage caps the pause after a failure that uses no attempt.
	longestInOutage = time.Minute
	// attemptsBeforeHung gives a handler that waits on a frozen service a few chances.
	// Each hang leaks a goroutine, so it does not get the whole schedule.
	attemptsBeforeHung = 3
)

// schedule is the user's retry settings, with their defaults.
type schedule struct {
	maxAttempts            int
	minBackoff, maxBackoff time.Duration
}

// schedules returns a schedule that by default lasts about a day, and one of about half
// a minute for messages that hold up their subscription while they are retried.
func schedules(cfg Config) (durable, inMemory schedule) {
	withDefaults := func(attempts int, longest time.Duration) schedule {
		longest = cmp.Or(cfg.MaxBackoff, max(longest, cfg.MinBackoff))
		return schedule{cmp.Or(cfg.MaxAttempts, attempts), cmp.Or(cfg.MinBackoff, min(100*time.Millisecond, longest)), longest}
	}
	return withDefaults(40, time.Hour), withDefaults(10, longestInMemory)
}

// pause returns the pause after the nth failure, up to limit.
func (s schedule) pause(n int, limit time.Duration) time.Duration {
	longest := min(s.maxBackoff, limit)
	return backoff.Delay(n, min(s.minBackoff, longest), longest)
}

// after returns a message's state after a failure, and whether to park it. In before,
// Pause is what was left of the scheduled pause when the try began.
func (s schedule) after(before tables.Retry, err error, breakerOpen bool) (next tables.Retry, park bool) {
	next = tables.Retry{Attempts: before.Attempts, Failures: before.Failures + 1, Error: brief(err), Early: isEarly(err)}
	switch {
	case errors.Is(err, oncemill.ErrUnavailable):
		// The try may not have reached the handler, so an early message still counts as one.
		next.Pause, next.Early = s.pause(next.Failures, longestInOutage), next.Early || before.Early
	case oncemill.IsPermanent(err):
		next.Attempts++
		return next, true
	case next.Early && before.Early && before.Pause > 0:
		next.Pause = before.Pause
	case breakerOpen && !next.Early:
		next.Pause = min(s.maxBackoff, dueProbes)
	default:
		next.Attempts++
		hungAgain := errors.Is(err, ErrHung) && strings.Contains(before.Error, ErrHung.Error())
		park = next.Attempts >= s.maxAttempts || (hungAgain && next.Attempts >= attemptsBeforeHung)
		next.Pause = s.pause(next.Attempts, s.maxBackoff)
	}
	if named, ok := errors.AsType[pauseNamer](err); ok {
		next.Pause = named.RetryAfter()
	}
	return next, park
}

// pauseNamer is an error from [oncemill.RetryAfter].
type pauseNamer interface {
	error
	RetryAfter() time.Duration
}

func isEarly(err error) bool {
	return errors.Is(err, store.ErrTooEarly) || errors.Is(err, store.ErrNoRow)
}
