package rocketmq

import (
	"context"
	"log/slog"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
)

// retrier paces the attempts of a background task, and logs an outage when it
// begins and then once a minute.
type retrier struct {
	failures int
	logged   time.Time
}

const (
	firstRetryDelay = 100 * time.Millisecond
	maxRetryDelay   = 2 * time.Second
)

// failed returns how long to wait before the next attempt.
func (r *retrier) failed(ctx context.Context, log *slog.Logger, what string, err error) time.Duration {
	if time.Since(r.logged) > time.Minute && ctx.Err() == nil {
		r.logged = time.Now()
		log.Warn("rocketmq: cannot "+what+"; retrying", "error", err)
	}
	r.failures++
	return backoff.Delay(r.failures, firstRetryDelay, maxRetryDelay)
}

func (r *retrier) succeeded() { *r = retrier{} }

// signal wakes the reader of a channel that has room for one, and never blocks.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
