package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/deadletter"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/store"
)

// handler is a user's handler under the guard. One of single and batch is set.
type handler struct {
	*Guard
	single message.HandlerFunc
	batch  BatchHandlerFunc
	// timeout is 0 for none.
	timeout time.Duration
	// groups is nil unless messages share transactions.
	groups *grouper
}

func (g *Guard) newHandler(single message.HandlerFunc, timeout time.Duration) *handler {
	h := &handler{Guard: g, single: single, timeout: timeout}
	if g.cfg.GroupSize > 1 {
		h.groups = newGrouper(h, g.cfg.GroupSize)
	}
	return h
}

// process makes one attempt at a message. nil means that it may be acked.
func (h *handler) process(j *job) error {
	if j.foreign {
		return nil
	}
	outcome, cached := h.recall(j)
	if !cached {
		var err error
		if h.groups != nil && !j.alone {
			outcome, err = h.groups.apply(j)
		} else {
			outcome, _, err = h.applyAlone(j)
		}
		if err != nil {
			return err
		}
		h.remember(j, outcome)
	}
	if err := h.report(j, outcome, cached); err != nil || j.letter == nil {
		return err
	}
	stranded, err := deadletter.Of(h.engine).Resolve(j.ctx, j.letter, outcome == engine.Applied)
	if stranded {
		return engine.ErrStranded
	}
	return engine.Unavailable(err)
}

// applyAlone also returns how long the handler took, without any wait for the database.
func (h *handler) applyAlone(j *job) (_ engine.Outcome, took time.Duration, _ error) {
	outcomes, err := h.engine.Apply(j.ctx, []engine.Record{j.record}, func(ctx context.Context, tx *engine.Tx, _ []int) error {
		defer func(start time.Time) { took = time.Since(start) }(time.Now())
		return h.run(ctx, tx, []*job{j})
	})
	if err != nil {
		j.noteUnchecked(err)
		return 0, 0, err
	}
	return outcomes[0], took, nil
}

func (h *handler) report(j *job, outcome engine.Outcome, cached bool) error {
	kind := oncemill.EventApplied
	switch outcome {
	case engine.Applied:
	case engine.Duplicate:
		if kind = oncemill.EventDuplicate; cached {
			kind = oncemill.EventCachedDuplicate
		}
		if log := h.engine.Logger(); log.Enabled(j.ctx, slog.LevelWarn) {
			log.WarnContext(j.ctx, "duplicate message skipped", j.attrs()...)
		}
	case engine.Mismatch:
		kind = oncemill.EventMismatch
		h.engine.Logger().WarnContext(j.ctx, "duplicate message has another payload than the one applied", j.attrs()...)
	case engine.Stranded:
		return engine.ErrStranded
	case engine.Voided:
		return oncemill.Permanent(store.ErrSettled)
	}
	h.engine.Observe(j.ctx, j.event(kind, nil))
	// A letter may be the correction of the payload that was applied, so only a person removes it.
	if outcome == engine.Mismatch && (h.cfg.ParkMismatches || j.letter != nil) {
		return oncemill.Permanent(oncemill.ErrPayloadMismatch)
	}
	return nil
}

// overrunGrace is how long a handler may take to notice its timeout.
const overrunGrace = time.Second

// run calls the user's handler once: with one job, or with a whole batch. The
// timeout starts here, so that waiting for the database uses none of it.
func (h *handler) run(ctx context.Context, tx *engine.Tx, jobs []*job) (err error) {
	start := time.Now()
	defer func() {
		event := jobs[0].event(oncemill.EventHandled, err)
		event.Count, event.Duration = len(jobs), time.Since(start)
		h.engine.Observe(ctx, event)
	}()
	if h.timeout == 0 {
		return h.call(ctx, tx, jobs)
	}
	limited, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	var returned atomic.Bool
	expire := func() { tx.Abort(fmt.Errorf("the handler ran for over %s: %w", h.timeout, context.DeadlineExceeded)) }
	timer := time.AfterFunc(h.timeout, func() {
		expire()
		time.AfterFunc(overrunGrace, func() {
			if !returned.Load() {
				h.engine.Logger().ErrorContext(ctx, "handler has not returned after its timeout, and its message waits until it does", jobs[0].attrs()...)
			}
		})
	})
	defer timer.Stop()
	err = h.call(limited, tx, jobs)
	returned.Store(true)
	if errors.Is(limited.Err(), context.DeadlineExceeded) {
		expire() // the timer may be a moment behind
	}
	return err
}

func (h *handler) call(ctx context.Context, tx *engine.Tx, jobs []*job) error {
	if h.batch != nil {
		return h.callBatch(ctx, tx, jobs)
	}
	msg := jobs[0].copyIn(ctx, tx)
	ctx = msg.Context() // the handler may replace the message's
	outputs, err := h.single(msg)
	switch err = cmp.Or(err, wire.Nacked(msg)); {
	case err != nil:
		return err
	case len(outputs) == 0:
		return nil
	case h.cfg.Outbox == nil:
		return errors.New("the handler returned messages, which would be lost if the router published them after the commit: set Config.Outbox")
	}
	// Copies, because a handler may return a message that it shares.
	inTx := make([]*message.Message, len(outputs))
	for i, out := range outputs {
		if out != nil {
			inTx[i] = out.Copy()
			inTx[i].SetContext(ctx)
		}
	}
	return h.cfg.Outbox.Publish(message.PublishTopicFromCtx(ctx), inTx...)
}

// recovering turns a panic in f into an error with its stack.
func recovering(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	return f()
}
