package lease

// This file has the three ways to put a handler under a lease. handler.go has the try that they share.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire/subscription"
	"github.com/oncemill/oncemill/middleware/internal/stack"
	"github.com/oncemill/oncemill/middleware/lease/internal/leasing"
)

var (
	errNoStore = errors.New("lease: AddHandler and Stack keep failing messages in a database: set redislease.Config.Store, or use Middleware")
	errTwice   = errors.New("lease: the handler has two lease guards, and the second would wait for the first")
	errInTx    = errors.New("lease: the lease runs inside a transaction of its own store, and could wait for it forever: " +
		"give a handler the guard or a lease, not both. On a router that has the guard, add it with the lease guard's AddHandler")
	errPublishes = errors.New("lease: the router would publish the handler's messages after the key is done, and could lose them: " +
		"use AddConsumerHandler and publish inside the handler, or publish to the outbox in a second step")
)

// AddHandler adds a leased handler to router, with all of [Guard.Stack]. Guards that are
// installed on the router leave it alone. Its waiting messages and replays run from the
// start, behind any Watermill subscriber.
//
// effect makes the outside call, and returns the provider's answer. then is the second step,
// and may be nil. It runs in the transaction that marks the key done, so it can use store.Tx
// and the outbox as a guarded handler does. The answer, of up to 1 MiB, is stored before
// then runs. If then fails, the next try in any process gets that answer, and does not call effect.
//
// A second step needs the [SQL] backend.
func (g *Guard) AddHandler(
	router *message.Router, name, topic string, sub message.Subscriber,
	effect func(msg *message.Message) (answer []byte, err error), then func(msg *message.Message, answer []byte) error,
) (*message.Handler, error) {
	h := &handler{Guard: g, stacked: true, then: then}
	switch {
	case g.stack == nil:
		return nil, errNoStore
	case effect == nil:
		return nil, errors.New("lease: the effect is nil")
	case then != nil:
		var inStore bool
		if h.transactional, inStore = g.backend.Backend.(leasing.Transactional); !inStore {
			return nil, errors.New("lease: a second step commits with the lease's mark, so it needs the lease.SQL backend")
		}
		if err := g.backend.Store.Allows(schema.Guarding); err != nil {
			return nil, fmt.Errorf("lease: a second step runs under the guard: %w", err)
		}
	}
	h.effect = func(msg *message.Message) (r result) {
		r.answer, r.err = effect(msg)
		return r
	}
	return router.AddConsumerHandler(name, topic, g.stack.Bind(router, name, sub), func(msg *message.Message) error {
		return g.stack.Run(msg, h)
	}), nil
}

// Stack is [Guard.Middleware] with all that it needs around it. It recovers from panics, and
// a message that fails waits in the database and is parked in the end, as under the
// transactional guard's Stack. A handler that ignores its timeout is left running with
// its lease, and is not called again for that key until it has returned.
//
// With Redis it needs redislease.Config.Store. Without one it fails every message, and logs why.
func (g *Guard) Stack(h message.HandlerFunc) message.HandlerFunc {
	leased := &handler{Guard: g, stacked: true, effect: effectOf(h)}
	return stack.UnlessBound(h, func(msg *message.Message) error {
		if g.stack == nil {
			g.backend.Logger.ErrorContext(msg.Context(), "handler is refused, and its messages stay with the broker", "error", errNoStore)
			g.slowRedelivery(msg)
			return backoff.Unavailable(errNoStore)
		}
		return g.stack.Run(msg, leased)
	})
}

// Middleware is the lease alone, for a handler that returns no messages. The handler
// returns nil to say that its effect is made. An error, a nack or a panic releases the
// lease, so that the next copy runs.
//
// A done key that comes again with other content is kept as a dead letter. If the backend
// has no store, it is a permanent [oncemill.ErrPayloadMismatch].
//
// Middleware logs a failure, but neither retries nor parks it. Use [Guard.Stack], or add
// Watermill's PoisonQueue with middleware.ShouldPoison, Retry and Recoverer before it, in that order.
func (g *Guard) Middleware(h message.HandlerFunc) message.HandlerFunc {
	leased := &handler{Guard: g, effect: effectOf(h)}
	return stack.UnlessBound(h, func(msg *message.Message) error {
		err := errPanicked // unless the try returns
		defer func() { g.logFailure(msg, err) }()
		if g.stack != nil {
			err = g.stack.TryOnce(msg, leased, false)
		} else {
			err = g.tryWithoutStore(msg, leased)
		}
		return err
	})
}

func (g *Guard) tryWithoutStore(msg *message.Message, h *handler) error {
	m, err := g.identifier.Identify(msg)
	if err != nil || m.Foreign {
		return err
	}
	if _, err = h.Try(m); errors.Is(err, kept.ErrMismatch) {
		g.backend.Logger.ErrorContext(m.Ctx, "key is done with other content, and the message will come again until a poison queue takes it", m.Attrs()...)
		g.slowRedelivery(msg)
	}
	return err
}

// logFailure is for a failure that leaves the guard. A poison queue outside would ack it without a word.
func (g *Guard) logFailure(msg *message.Message, err error) {
	ctx := msg.Context()
	if err == nil || ctx.Err() != nil || (errors.Is(err, context.Canceled) && subscription.IsClosing(ctx)) {
		return
	}
	m, _ := g.identifier.Identify(msg) // for as much of the key as there is
	g.backend.Logger.WarnContext(ctx, "leased message failed, and is left to the middleware outside the lease", m.Attrs("error", string(tables.ErrorText(err)))...)
}

// slowRedelivery pauses before the nack of a message that will fail in the same way again.
func (g *Guard) slowRedelivery(msg *message.Message) {
	ctx, cancel := subscription.UntilClosing(msg.Context())
	defer cancel()
	backoff.Sleep(ctx, min(time.Second, g.cfg.Wait))
}

func (g *Guard) checkWiring(ctx context.Context) error {
	if e := g.backend.Store; e != nil && e.RefuseNesting(ctx) != nil {
		return errInTx
	}
	if message.PublishTopicFromCtx(ctx) != "" {
		return errPublishes
	}
	return nil
}
