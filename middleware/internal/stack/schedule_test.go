package stack

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/store"
)

var errRefused = errors.New("refused")

// lifetime fails a message until it is parked.
func lifetime(s schedule, err error) (attempts int, took time.Duration) {
	for retry, park := s.after(tables.Retry{}, err, false); ; retry, park = s.after(retry, err, false) {
		if park {
			return retry.Attempts, took
		}
		took, retry.Pause = took+retry.Pause, 0
	}
}

func TestHowLongAMessageIsTried(t *testing.T) {
	durable, inMemory := schedules(Config{})
	attempts, took := lifetime(durable, errRefused)
	assert.Equal(t, 40, attempts)
	assert.InDelta(t, 25, took.Hours(), 6.5, "the jitter is a quarter")
	_, again := lifetime(durable, errRefused)
	assert.NotEqual(t, took, again)

	attempts, took = lifetime(inMemory, errRefused)
	assert.Equal(t, 10, attempts)
	assert.InDelta(t, 32.7, took.Seconds(), 8.2)

	attempts, _ = lifetime(durable, fmt.Errorf("timeout: %w", ErrHung))
	assert.Equal(t, 3, attempts)

	set, _ := schedules(Config{MaxAttempts: 3, MinBackoff: 2 * time.Hour})
	attempts, took = lifetime(set, errRefused)
	assert.Equal(t, 3, attempts)
	assert.InDelta(t, 4, took.Hours(), 1)
}

func TestWhichFailuresUseAnAttempt(t *testing.T) {
	s, _ := schedules(Config{})
	const minute = time.Minute
	for name, c := range map[string]struct {
		err         error
		breakerOpen bool
		woken       bool
		attempts    int
		park        bool
		longest     time.Duration
	}{
		"an error":                {err: errRefused, attempts: 21, longest: 75 * minute},
		"a first hang":            {err: ErrHung, attempts: 21, longest: 75 * minute},
		"a named pause":           {err: oncemill.RetryAfter(errRefused, minute), attempts: 21, longest: minute},
		"an outage":               {err: oncemill.ErrUnavailable, attempts: 20, longest: 75 * time.Second},
		"a probe":                 {err: errRefused, breakerOpen: true, attempts: 20, longest: time.Second},
		"a permanent probe":       {err: oncemill.Permanent(errRefused), breakerOpen: true, attempts: 21, park: true},
		"early, on schedule":      {err: store.ErrTooEarly, attempts: 21, longest: 75 * minute},
		"early, woken":            {err: store.ErrTooEarly, woken: true, attempts: 20, longest: minute},
		"woken, and then refused": {err: errRefused, woken: true, attempts: 21, longest: 75 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			before := tables.Retry{Attempts: 20, Failures: 20}
			if c.woken {
				before.Early, before.Pause = true, minute
			}
			next, park := s.after(before, c.err, c.breakerOpen)
			require.Equal(t, c.park, park)
			assert.Equal(t, c.attempts, next.Attempts)
			assert.LessOrEqual(t, next.Pause, c.longest)
			assert.GreaterOrEqual(t, next.Pause, c.longest/2)
		})
	}
}
