package lease

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/middleware/lease/internal/leasing"
)

// grace is how long the backend has to take a release, or a mark during a shutdown.
const grace = 5 * time.Second

// activeLease is a lease that is being renewed.
type activeLease struct {
	backend leasing.Parts
	request leasing.Request
	grant   leasing.Grant
	// ctx ends with the message's context, or with ErrLost.
	ctx  context.Context
	lose context.CancelCauseFunc
	// expiry fires unless a renewal comes first. It is a timer of its own because
	// a silent backend may hold a renewal up for any length of time.
	expiry       *time.Timer
	stopRenewing context.CancelFunc
	stopped      chan struct{}
	// made is set once the handler has succeeded.
	made bool
}

// acquire returns no lease for a key that is done. Otherwise close must follow.
func (g *Guard) acquire(ctx context.Context, j *job, digest []byte) (*activeLease, leasing.State, error) {
	giveUp := time.Now().Add(g.cfg.Wait)
	for try := 1; ; try++ {
		request := leasing.Request{
			Key: j.Key, Digest: digest, Holder: rand.Int64() | 1, TTL: g.cfg.TTL, Retention: g.cfg.Retention,
			Fingerprint: j.content.Fingerprint, Matches: func(first []byte) bool { return j.content.Matches(first, false) },
		}
		asked := time.Now()
		limited, cancel := context.WithTimeout(ctx, max(request.TTL, grace))
		state, grant, err := g.backend.Acquire(limited, request)
		cancel()
		switch {
		case err != nil:
			return nil, state, backoff.Unavailable(fmt.Errorf("lease: acquire: %w", err))
		case state == leasing.Done || state == leasing.Mismatch:
			return nil, state, nil
		case state == leasing.Acquired:
			l := &activeLease{backend: g.backend, request: request, grant: grant}
			l.start(ctx, asked)
			return l, state, nil
		case !asked.Before(giveUp):
			return nil, state, ErrHeld
		case !backoff.Sleep(ctx, min(backoff.Delay(try, 5*time.Millisecond, time.Second), time.Until(giveUp))):
			return nil, state, fmt.Errorf("%w: %w", ErrHeld, ctx.Err())
		}
	}
}

func (l *activeLease) start(ctx context.Context, asked time.Time) {
	l.ctx, l.lose = context.WithCancelCause(ctx)
	if l.left(asked) <= 0 {
		l.lose(ErrLost)
	}
	l.expiry = time.AfterFunc(l.left(asked), func() { l.lose(ErrLost) })
	// Renewals outlast a shutdown, since the handler may still be at its effect.
	ctx, l.stopRenewing = context.WithCancel(context.WithoutCancel(ctx))
	l.stopped = make(chan struct{})
	go l.renew(ctx, asked)
}

// left is how much longer a lease can be relied on. It counts from when the
// backend was asked, and keeps a tenth back for the handler to stop in.
func (l *activeLease) left(asked time.Time) time.Duration {
	return time.Until(asked.Add(l.request.TTL - l.request.TTL/10))
}

func (l *activeLease) renew(ctx context.Context, asked time.Time) {
	defer close(l.stopped)
	ttl := l.request.TTL
	for pause := ttl / 3; backoff.Sleep(ctx, time.Until(asked.Add(pause))); {
		asked = time.Now()
		limited, cancel := context.WithTimeout(ctx, ttl/3)
		ours, err := l.backend.Renew(limited, l.request)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			l.backend.Logger.WarnContext(ctx, "lease was not renewed", append(engine.KeyAttrs(l.request.Key), "error", err)...)
			pause = ttl / 10
		case !ours:
			l.lose(ErrLost)
			return
		default:
			l.expiry.Reset(l.left(asked))
			pause = ttl / 3
		}
	}
}

// finish marks the key done. Giving up would repeat the effect, so it tries for
// as long as the message's context lasts, and for the grace period after that.
func (l *activeLease) finish(ctx context.Context) error {
	l.made = true
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		backoff.Sleep(patient, grace)
		cancel()
	})()
	for try := 1; ; try++ {
		limited, cancel := context.WithTimeout(patient, max(l.request.TTL/3, grace))
		ours, err := l.backend.Finish(limited, l.request)
		cancel()
		switch {
		case err == nil && ours:
			return nil
		case err == nil:
			return ErrLost
		}
		l.backend.Logger.WarnContext(ctx, "key cannot be marked done yet", append(engine.KeyAttrs(l.request.Key), "error", err)...)
		if !backoff.Sleep(patient, backoff.Delay(try, 10*time.Millisecond, time.Second)) {
			return backoff.Unavailable(fmt.Errorf("lease: mark the key done: %w", err))
		}
	}
}

// close stops the renewals, and releases the lease if the handler failed.
func (l *activeLease) close() {
	l.stopRenewing()
	<-l.stopped
	l.expiry.Stop()
	l.lose(context.Canceled)
	if l.made {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), grace)
	defer cancel()
	if err := l.backend.Release(ctx, l.request); err != nil {
		l.backend.Logger.WarnContext(ctx, "lease was not released, and will expire", append(engine.KeyAttrs(l.request.Key), "error", err)...)
	}
}
