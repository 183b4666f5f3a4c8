// Package backoff is what every layer needs to try again: the mark on an error that
// is worth waiting out, the pauses between tries, and the grace after a shutdown.
package backoff

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Delay returns the pause after the nth failure in a row, from 1. It doubles
// from first up to longest, give or take a quarter.
func Delay(n int, first, longest time.Duration) time.Duration {
	b := backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25}
	d := b.NextBackOff()
	for range min(n, 40) - 1 {
		d = b.NextBackOff()
	}
	return d
}

// Double returns the pause that follows d, up to longest. Use it in place of [Delay]
// where the pauses must be exact, with nothing random in them.
func Double(d, longest time.Duration) time.Duration {
	return d + min(d, longest-d) // 2*d could overflow
}

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Outlast returns a context that ends d after ctx does.
func Outlast(ctx context.Context, d time.Duration) (context.Context, func()) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return longer, func() {
		stop()
		cancel()
	}
}
