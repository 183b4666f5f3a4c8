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
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/identity"
	"github.com/oncemill/oncemill/internal/wire"
)

// Middleware guards a handler that returns no messages. The handler returns nil
// to say that its effect is made. An error, a nack or a panic releases the lease,
// so that the next copy runs.
//
// It neither retries nor parks. Add Watermill's PoisonQueue with
// middleware.ShouldPoison, Retry and Recoverer before it, in that order.
func (g *Guard) Middleware(h message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		id, err := g.identify(msg)
		if err != nil || id.Foreign {
			return nil, err
		}
		return nil, g.process(msg, id.Key, h)
	}
}

func (g *Guard) process(msg *message.Message, key oncemill.Key, h message.HandlerFunc) error {
	ctx := msg.Context()
	digest := wire.Digest(key)
	stable := hex.EncodeToString(digest[:16])
	if outer, _ := From(ctx); outer.Key == stable {
		return engine.Unavailable(errTwice)
	}
	held, err := g.acquire(ctx, key, digest[:])
	if err != nil {
		return err
	}
	if held == nil {
		g.backend.Logger.WarnContext(ctx, "duplicate message skipped", append(engine.KeyAttrs(key), "topic", identity.Topic(msg))...)
		g.observe(msg, oncemill.Event{Kind: oncemill.EventDuplicate, Key: key})
		return nil
	}
	defer held.close() // also on a panic

	if held.ctx.Err() != nil { // the backend's answer took longer than the lease lasts
		return context.Cause(held.ctx)
	}
	start := time.Now()
	outputs, err := g.call(context.WithValue(held.ctx, contextKey{}, Lease{Key: stable, Fence: held.fence}), msg, h)
	g.observe(msg, oncemill.Event{Kind: oncemill.EventHandled, Key: key, Duration: time.Since(start), Err: err})
	if err != nil {
		if errors.Is(context.Cause(held.ctx), ErrLost) {
			return fmt.Errorf("%w: %w", ErrLost, err)
		}
		return err
	}
	if err := held.finish(ctx); err != nil {
		g.backend.Logger.ErrorContext(ctx, "effect was made but not marked done, and may be repeated", append(engine.KeyAttrs(key), "error", err)...)
		return err
	}
	g.observe(msg, oncemill.Event{Kind: oncemill.EventApplied, Key: key})
	if len(outputs) > 0 {
		g.backend.Logger.ErrorContext(ctx, "handler's messages were not published", append(engine.KeyAttrs(key), "error", errPublishes)...)
		return oncemill.Permanent(errPublishes)
	}
	return nil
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

func (g *Guard) observe(msg *message.Message, e oncemill.Event) {
	if g.backend.Observer != nil {
		e.Topic, e.Message, e.Count = identity.Topic(msg), msg, 1
		g.backend.Observer(msg.Context(), e)
	}
}
