package lease

// This file is one try of a leased message. The stack decides what follows a failure.
//
//	take the key's turn -> take its lease -> call the effect -> mark the key done
//	in this process        in the backend                    \-> keep the answer -> second step and mark, in one transaction
//
// A holder that finds an answer with its lease goes straight to the second step.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
	"github.com/oncemill/oncemill/middleware/internal/stack"
	"github.com/oncemill/oncemill/middleware/lease/internal/leasing"
)

const (
	// maxAnswerBytes is the largest answer that is stored.
	maxAnswerBytes = 1 << 20
	// answerRetention is the least time that an answer waits for its second step. A short
	// Retention is chosen for repeats, and must not cost a replayed letter a second effect.
	answerRetention = 90 * 24 * time.Hour
	// lateLimit is how long the backend has to take the result of a call that was left running.
	lateLimit = time.Minute
)

var errPanicked = errors.New("the handler panicked")

// handler is a user's handler under a lease.
type handler struct {
	*Guard
	effect func(*message.Message) result
	// then is the second step. It and transactional are nil if there is none.
	then          func(*message.Message, []byte) error
	transactional leasing.Transactional
	// stacked is false under [Guard.Middleware], which calls the effect on the caller's goroutine.
	stacked bool
}

// result is what one call of an effect returned.
type result struct {
	answer []byte
	// hasOutputs is set if a Watermill handler returned messages.
	hasOutputs bool
	err        error
}

func effectOf(h message.HandlerFunc) func(*message.Message) result {
	return func(msg *message.Message) result {
		outputs, err := h(msg)
		return result{hasOutputs: len(outputs) > 0, err: err}
	}
}

// IsRepeat reports whether the message's key is done.
func (h *handler) IsRepeat(m *stack.Message) (bool, error) {
	ctx, cancel := context.WithTimeout(m.Ctx, max(h.cfg.TTL, grace))
	defer cancel()
	return h.backend.IsDone(ctx, h.request(m))
}

// Try takes a message through the lease once. If the error is nil, the message may be acked.
func (h *handler) Try(m *stack.Message) (engine.Outcome, error) {
	if err := h.refuse(m); err != nil {
		return engine.Failed, err
	}
	giveUp := time.Now().Add(h.cfg.Wait)
	turn, err := h.turns.take(m, giveUp)
	if err != nil {
		return engine.Failed, err
	}
	r := &run{handler: h, m: m, turn: turn}
	defer r.endUnlessLeft() // also on a panic

	var state leasing.State
	switch r.lease, state, err = h.acquire(m, giveUp); {
	case err != nil:
		return engine.Failed, err
	case state == leasing.Mismatch:
		return h.report(m, engine.Mismatch)
	case state == leasing.Done && len(m.Unverified) > 0:
		return r.judgeRecord()
	case state == leasing.Done:
		return h.report(m, engine.Duplicate)
	}
	return r.underLease()
}

// refuse returns an error if the message must not even ask for its lease.
func (h *handler) refuse(m *stack.Message) error {
	digest := wire.Digest(m.Key)
	// Any lease around a stack would take a message that waits, or is parked, for done.
	if outer, _ := From(m.Ctx); outer.Key == providerKey(digest[:]) || (h.stacked && identity.IsUnderLease(m.Ctx)) {
		return backoff.Unavailable(errTwice)
	}
	if h.stack == nil {
		return nil
	}
	return h.stack.CheckLetter(m)
}

// report logs and observes a key that is done.
func (h *handler) report(m *stack.Message, outcome engine.Outcome) (_ engine.Outcome, err error) {
	kind := oncemill.EventApplied
	switch outcome {
	case engine.Duplicate:
		kind = oncemill.EventDuplicate
		h.backend.Logger.WarnContext(m.Ctx, "duplicate message skipped", m.Attrs()...)
	case engine.Mismatch:
		kind, err = oncemill.EventMismatch, kept.ErrMismatch
	}
	h.observe(m, m.Event(kind, nil))
	return outcome, err
}

func (h *handler) observe(m *stack.Message, e oncemill.Event) {
	if h.backend.Observer != nil {
		h.backend.Observer(m.Ctx, e)
	}
}

// run is a try that has its key's turn.
type run struct {
	*handler
	m    *stack.Message
	turn *turn
	// lease is nil unless it was granted.
	lease *activeLease
	// left is set once the turn and the lease belong to a call that was left running.
	left bool
}

func (r *run) endUnlessLeft() {
	if !r.left {
		r.end()
	}
}

func (r *run) end() {
	if r.lease != nil {
		r.lease.close()
	}
	r.turn.end()
}

func (r *run) underLease() (engine.Outcome, error) {
	m, l := r.m, r.lease
	if m.Fence != nil {
		if err := m.Fence.Check(m.Ctx, nil, time.Now()); err != nil {
			return engine.Failed, err
		}
	}
	if r.then != nil && l.grant.Answer == nil {
		// A record can outlast the mark. The second step could not commit then, so no effect may be made for it.
		if recorded, err := r.backend.Store.HasRecord(m.Ctx, m.Key); err != nil {
			return engine.Failed, backoff.Unavailable(err)
		} else if recorded {
			return r.judgeRecord()
		}
	}
	if l.ctx.Err() != nil { // the backend's answer took longer than the lease lasts
		return engine.Failed, context.Cause(l.ctx)
	}

	made := result{answer: l.grant.Answer}
	if made.answer == nil {
		if made = r.callEffect(); made.err != nil {
			return engine.Failed, made.err
		}
	} else if r.then != nil {
		return r.secondStep(made.answer)
	}
	if err := r.noteMade(m.Ctx, made); err != nil {
		return engine.Failed, err
	}
	if r.then != nil {
		return r.secondStep(made.answer)
	}
	if made.hasOutputs {
		return engine.Applied, oncemill.Permanent(errPublishes)
	}
	return engine.Applied, nil
}

// noteMade marks the key done or, where a second step must follow, stores the answer.
func (r *run) noteMade(ctx context.Context, made result) (err error) {
	m, log := r.m, r.backend.Logger
	switch {
	case r.then == nil:
		if err = r.lease.finish(ctx); err == nil {
			r.observe(m, m.Event(oncemill.EventApplied, nil))
		}
	case len(made.answer) <= maxAnswerBytes:
		err = r.lease.keepAnswer(ctx, r.transactional, made.answer)
	default:
		log.WarnContext(ctx, "answer is over 1 MiB and is not stored, so the effect is repeated if the second step fails", m.Attrs("bytes", len(made.answer))...)
	}
	if err != nil {
		log.ErrorContext(ctx, "effect was made but not marked done, and may be repeated", m.Attrs("error", err)...)
	} else if made.hasOutputs {
		log.ErrorContext(ctx, "handler's messages were not published", m.Attrs("error", errPublishes)...)
	}
	return err
}

// callEffect calls the user's effect once, under the timeout.
func (r *run) callEffect() result {
	made := result{err: errPanicked} // unless the call returns
	defer func(start time.Time) { r.observeHandled(start, made.err) }(time.Now())
	if r.stacked {
		made = r.supervise()
	} else {
		ctx, cancel := context.WithTimeout(r.lease.ctx, r.cfg.Timeout)
		defer cancel()
		made = r.call(ctx)
	}
	// A hang stays one, so that it uses an attempt.
	if made.err != nil && !r.left && errors.Is(context.Cause(r.lease.ctx), ErrLost) {
		return result{err: fmt.Errorf("%w: %w", ErrLost, made.err)}
	}
	return made
}

func (r *run) observeHandled(start time.Time, err error) {
	event := r.m.Event(oncemill.EventHandled, err)
	event.Duration = time.Since(start)
	r.observe(r.m, event)
}

func (r *run) call(ctx context.Context) result {
	msg := r.copyIn(ctx)
	made := r.effect(msg)
	made.err = cmp.Or(made.err, wire.Nacked(msg))
	return made
}

// copyIn returns the message for one call of the user's code. Acking it reaches no broker.
func (r *run) copyIn(ctx context.Context) *message.Message {
	msg := wire.CopyForHandler(r.m.Msg)
	msg.SetContext(identity.UnderLease(context.WithValue(ctx, contextKey{}, r.lease.public())))
	return msg
}

// supervise leaves a call that hangs running. That call keeps the turn and the
// lease, so the effect is not started again beside it, here or in another process.
func (r *run) supervise() result {
	returned := make(chan result, 1)
	err := r.stack.Supervise(r.lease.ctx, r.cfg.Timeout, func(error) {}, func(ctx context.Context) error {
		made := result{err: errPanicked}
		defer func() { returned <- made }()
		made = r.call(ctx)
		return made.err
	})
	if errors.Is(err, stack.ErrHung) {
		r.left = true
		r.turn.hung.Store(true)
		go func() { r.concludeLate(<-returned) }()
	}
	if err != nil {
		return result{err: err}
	}
	return <-returned
}

// concludeLate takes the result of a call that was left running. Its message is waiting or
// parked by now, and its next try finds the key done, or finds the answer for the second step.
func (r *run) concludeLate(made result) {
	defer r.end()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.m.Ctx), lateLimit)
	defer cancel()
	if made.err != nil {
		r.backend.Logger.WarnContext(ctx, "handler that was left running has failed", r.m.Attrs("error", string(tables.ErrorText(made.err)))...)
	} else if r.noteMade(ctx, made) == nil {
		r.backend.Logger.WarnContext(ctx, "handler that was left running has made its effect", r.m.Attrs()...)
	}
}
