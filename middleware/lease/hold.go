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

// hold is a lease that is being renewed.
type hold struct {
	backend leasing.Parts
	claim   leasing.Claim
	fence   int64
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

// acquire returns no hold for a key that is done. Otherwise close must follow.
func (g *Guard) acquire(ctx context.Context, j *job, digest []byte) (*hold, leasing.State, error) {
	giveUp := time.Now().Add(g.cfg.Wait)
	for try := 1; ; try++ {
		claim := leasing.Claim{
			Key: j.Key, Digest: digest, Holder: rand.Int64() | 1, TTL: g.cfg.TTL, Retention: g.cfg.Retention,
			Fingerprint: j.content.Fingerprint, Matches: func(first []byte) bool { return j.content.Matches(first, false) },
		}
		asked := time.Now()
		limited, cancel := context.WithTimeout(ctx, max(claim.TTL, grace))
		state, fence, err := g.backend.Acquire(limited, claim)
		cancel()
		switch {
		case err != nil:
			return nil, state, backoff.Unavailable(fmt.Errorf("lease: acquire: %w", err))
		case state == leasing.Done || state == leasing.Mismatch:
			return nil, state, nil
		case state == leasing.Acquired:
			h := &hold{backend: g.backend, claim: claim, fence: fence}
			h.start(ctx, asked)
			return h, state, nil
		case !asked.Before(giveUp):
			return nil, state, ErrHeld
		case !backoff.Sleep(ctx, min(backoff.Delay(try, 5*time.Millisecond, time.Second), time.Until(giveUp))):
			return nil, state, fmt.Errorf("%w: %w", ErrHeld, ctx.Err())
		}
	}
}

func (h *hold) start(ctx context.Context, asked time.Time) {
	h.ctx, h.lose = context.WithCancelCause(ctx)
	if h.left(asked) <= 0 {
		h.lose(ErrLost)
	}
	h.expiry = time.AfterFunc(h.left(asked), func() { h.lose(ErrLost) })
	// Renewals outlast a shutdown, since the handler may still be at its effect.
	ctx, h.stopRenewing = context.WithCancel(context.WithoutCancel(ctx))
	h.stopped = make(chan struct{})
	go h.renew(ctx, asked)
}

// left is how much longer a lease can be relied on. It counts from when the
// backend was asked, and keeps a tenth back for the handler to stop in.
func (h *hold) left(asked time.Time) time.Duration {
	return time.Until(asked.Add(h.claim.TTL - h.claim.TTL/10))
}

func (h *hold) renew(ctx context.Context, asked time.Time) {
	defer close(h.stopped)
	ttl := h.claim.TTL
	for pause := ttl / 3; backoff.Sleep(ctx, time.Until(asked.Add(pause))); {
		asked = time.Now()
		limited, cancel := context.WithTimeout(ctx, ttl/3)
		ours, err := h.backend.Renew(limited, h.claim)
		cancel()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			h.backend.Logger.WarnContext(ctx, "lease was not renewed", append(engine.KeyAttrs(h.claim.Key), "error", err)...)
			pause = ttl / 10
		case !ours:
			h.lose(ErrLost)
			return
		default:
			h.expiry.Reset(h.left(asked))
			pause = ttl / 3
		}
	}
}

// finish marks the key done. Giving up would repeat the effect, so it tries for
// as long as the message's context lasts, and for the grace period after that.
func (h *hold) finish(ctx context.Context) error {
	h.made = true
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		backoff.Sleep(patient, grace)
		cancel()
	})()
	for try := 1; ; try++ {
		limited, cancel := context.WithTimeout(patient, max(h.claim.TTL/3, grace))
		ours, err := h.backend.Finish(limited, h.claim)
		cancel()
		switch {
		case err == nil && ours:
			return nil
		case err == nil:
			return ErrLost
		}
		h.backend.Logger.WarnContext(ctx, "key cannot be marked done yet", append(engine.KeyAttrs(h.claim.Key), "error", err)...)
		if !backoff.Sleep(patient, backoff.Delay(try, 10*time.Millisecond, time.Second)) {
			return backoff.Unavailable(fmt.Errorf("lease: mark the key done: %w", err))
		}
	}
}

// close stops the renewals, and releases the lease if the handler failed.
func (h *hold) close() {
	h.stopRenewing()
	<-h.stopped
	h.expiry.Stop()
	h.lose(context.Canceled)
	if h.made {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(h.ctx), grace)
	defer cancel()
	if err := h.backend.Release(ctx, h.claim); err != nil {
		h.backend.Logger.WarnContext(ctx, "lease was not released, and will expire", append(engine.KeyAttrs(h.claim.Key), "error", err)...)
	}
}
