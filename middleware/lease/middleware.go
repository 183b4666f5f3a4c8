package lease

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
	"github.com/oncemill/oncemill/middleware/lease/internal/leasing"
)

// Middleware guards a handler that returns no messages. The handler returns nil
// to say that its effect is made. An error, a nack or a panic releases the lease,
// so that the next copy runs.
//
// A done key that comes again with other content is kept as a dead letter in SQL,
// and is a permanent [oncemill.ErrPayloadMismatch] in Redis.
//
// It neither retries nor parks a failure. Add Watermill's PoisonQueue with
// middleware.ShouldPoison, Retry and Recoverer before it, in that order.
func (g *Guard) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		j, err := g.identify(msg)
		if err != nil || j.Foreign {
			return nil, err
		}
		if gone, err := g.discarded(j); gone || err != nil {
			return nil, err
		}
		return nil, g.process(j, h)
	}
}

func (g *Guard) process(j *job, h message.HandlerFunc) error {
	ctx := j.msg.Context()
	digest := wire.Digest(j.Key)
	stable := hex.EncodeToString(digest[:16])
	if outer, _ := From(ctx); outer.Key == stable {
		return backoff.Unavailable(errTwice)
	}
	active, state, err := g.acquire(ctx, j, digest[:])
	switch {
	case err != nil:
		return err
	case state == leasing.Mismatch:
		return g.keepMismatch(j)
	case state == leasing.Done:
		g.backend.Logger.WarnContext(ctx, "duplicate message skipped", j.attrs()...)
		g.observe(j, oncemill.Event{Kind: oncemill.EventDuplicate})
		return g.removeLetter(j)
	}
	defer active.close() // also on a panic

	if active.ctx.Err() != nil { // the backend's answer took longer than the lease lasts
		return context.Cause(active.ctx)
	}
	if first := active.grant.FirstDigest; len(first) == len(digest) {
		stable = hex.EncodeToString(first[:16])
	}
	start := time.Now()
	outputs, err := g.call(context.WithValue(active.ctx, contextKey{}, Lease{Key: stable, Fence: active.grant.Fence}), j.msg, h)
	g.observe(j, oncemill.Event{Kind: oncemill.EventHandled, Duration: time.Since(start), Err: err})
	if err != nil {
		if errors.Is(context.Cause(active.ctx), ErrLost) {
			return fmt.Errorf("%w: %w", ErrLost, err)
		}
		return err
	}
	if err := active.finish(ctx); err != nil {
		g.backend.Logger.ErrorContext(ctx, "effect was made but not marked done, and may be repeated", j.attrs("error", err)...)
		return err
	}
	g.observe(j, oncemill.Event{Kind: oncemill.EventApplied})
	if len(outputs) > 0 {
		g.backend.Logger.ErrorContext(ctx, "handler's messages were not published", j.attrs("error", errPublishes)...)
		return oncemill.Permanent(errPublishes)
	}
	return g.removeLetter(j)
}

// call gives the handler a copy, so that an early Ack reaches no broker.
func (g *Guard) call(ctx context.Context, msg *message.Message, h message.HandlerFunc) ([]*message.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, g.cfg.Timeout)
	defer cancel()
	own := wire.CopyForHandler(msg)
	own.SetContext(identity.UnderLease(ctx))
	outputs, err := h(own)
	return outputs, cmp.Or(err, wire.Nacked(own))
}

func (g *Guard) observe(j *job, e oncemill.Event) {
	if g.backend.Observer != nil {
		e.Key, e.TransportID, e.Topic, e.Message, e.Count = j.Key, j.Transport, j.topic, j.msg, 1
		g.backend.Observer(j.msg.Context(), e)
	}
}
