package lease

import (
	"context"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/subscription"
	"github.com/oncemill/oncemill/middleware/internal/stack"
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
	// keep is set if close must not release the lease: the key is done, or else the
	// effect is made and nothing says so yet.
	keep bool
}

// request returns a request for the message's key, with a new holder.
func (h *handler) request(m *stack.Message) leasing.Request {
	digest := wire.Digest(m.Key)
	r := leasing.Request{
		Key: m.Key, Digest: digest[:], Holder: rand.Int64() | 1, TTL: h.cfg.TTL, Retention: h.cfg.Retention,
		Fingerprint: m.Content.Fingerprint, Matches: func(first []byte) bool { return m.Content.Matches(first, false) },
	}
	if h.then != nil {
		r.KeepUnfinished = answerRetention
	}
	return r
}

// acquire returns no lease for a key that is done. Otherwise close must follow. It waits
// for another holder until giveUp, or until the message's subscription begins to close.
func (h *handler) acquire(m *stack.Message, giveUp time.Time) (*activeLease, leasing.State, error) {
	waiting, stop := subscription.UntilClosing(m.Ctx)
	defer stop()
	for try := 1; waiting.Err() == nil; try++ {
		request, asked := h.request(m), time.Now()
		// A shutdown lets this finish, since a lease that was granted unseen would last its whole TTL.
		limited, cancel := context.WithTimeout(m.Ctx, max(request.TTL, grace))
		state, grant, err := h.backend.Acquire(limited, request)
		cancel()
		switch {
		case err != nil:
			return nil, state, backoff.Unavailable(fmt.Errorf("lease: acquire: %w", err))
		case state == leasing.Done || state == leasing.Mismatch:
			return nil, state, nil
		case state == leasing.Acquired:
			l := &activeLease{backend: h.backend, request: request, grant: grant}
			l.start(m.Ctx, asked)
			return l, state, nil
		case !asked.Before(giveUp):
			return nil, state, ErrHeld
		case !backoff.Sleep(waiting, min(backoff.Delay(try, 5*time.Millisecond, time.Second), time.Until(giveUp))):
			return nil, state, fmt.Errorf("%w: %w", ErrHeld, waiting.Err())
		}
	}
	return nil, leasing.Busy, backoff.Unavailable(fmt.Errorf("lease: acquire: %w", waiting.Err()))
}

// public returns what the handler is told of the lease.
func (l *activeLease) public() Lease {
	digest := l.request.Digest
	if first := l.grant.FirstDigest; len(first) == len(digest) {
		digest = first
	}
	return Lease{Key: providerKey(digest), Fence: l.grant.Fence}
}

func providerKey(digest []byte) string { return hex.EncodeToString(digest[:16]) }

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

// finish marks the key done.
func (l *activeLease) finish(ctx context.Context) error {
	return l.noteEffect(ctx, l.backend.Finish)
}

// keepAnswer stores the effect's answer. Any later holder starts from that, so the lease may then be released.
func (l *activeLease) keepAnswer(ctx context.Context, backend leasing.Transactional, answer []byte) error {
	err := l.noteEffect(ctx, func(ctx context.Context, r leasing.Request) (bool, error) { return backend.KeepAnswer(ctx, r, answer) })
	l.keep = err != nil
	return err
}

// noteEffect makes a write which says that the effect is made. Giving up would repeat the
// effect, so it tries for as long as ctx lasts, and for the grace period after that.
func (l *activeLease) noteEffect(ctx context.Context, write func(context.Context, leasing.Request) (ours bool, err error)) error {
	l.keep = true
	patient, cancel := backoff.Outlast(ctx, grace)
	defer cancel()
	for try := 1; ; try++ {
		limited, cancel := context.WithTimeout(patient, max(l.request.TTL/3, grace))
		ours, err := write(limited, l.request)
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

// close stops the renewals, and releases the lease unless it is to be kept.
func (l *activeLease) close() {
	l.stopRenewing()
	<-l.stopped
	l.expiry.Stop()
	l.lose(context.Canceled)
	if l.keep {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), grace)
	defer cancel()
	if err := l.backend.Release(ctx, l.request); err != nil {
		l.backend.Logger.WarnContext(ctx, "lease was not released, and will expire", append(engine.KeyAttrs(l.request.Key), "error", err)...)
	}
}
