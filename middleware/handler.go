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

// process is the guard without the stack. It leaves failures to the middleware
// outside, but first keeps the two kinds that a retry or an ack there would hide.
func (h *handler) process(j *job) error {
	err := h.try(j)
	var parkErr error
	if _, leaked := errors.AsType[*engine.LeakError](err); leaked {
		parkErr = h.parkLeak(j, err, 1)
	} else if errors.Is(err, deadletter.ErrMismatch) {
		if parkErr = h.park(j, err, 1); !h.cfg.ParkMismatches {
			err = nil
		}
	}
	return cmp.Or(parkErr, err)
}

// try makes one attempt at a message. nil means that it may be acked.
func (h *handler) try(j *job) error {
	if j.foreign {
		return nil
	}
	outcome, cached := h.recall(j)
	if !cached {
		var err error
		if h.groups != nil && !j.alone && j.letter == nil {
			outcome, err = h.groups.apply(j)
		} else {
			outcome, _, err = h.applyAlone(j)
		}
		if errors.Is(err, errDiscarded) {
			h.logDiscarded(j)
			return nil
		}
		if err != nil {
			return err
		}
		h.remember(j, outcome)
	}
	return h.conclude(j, outcome, cached)
}

// applyAlone also returns how long the handler took, without any wait for the database.
func (h *handler) applyAlone(j *job) (_ engine.Outcome, took time.Duration, _ error) {
	outcomes, err := h.engine.Apply(j.ctx, []engine.Record{j.record}, func(ctx context.Context, tx *engine.Tx, _ []int) error {
		if err := h.takeLetter(ctx, tx, j); err != nil {
			return err
		}
		defer func(start time.Time) { took = time.Since(start) }(time.Now())
		return h.run(ctx, tx, []*job{j})
	})
	if err != nil {
		j.noteUnchecked(err)
		return 0, 0, err
	}
	return outcomes[0], took, nil
}

// conclude reports what the database said of a message, and does what follows from it.
func (h *handler) conclude(j *job, outcome engine.Outcome, cached bool) error {
	switch outcome {
	case engine.Applied:
		h.engine.Observe(j.ctx, j.event(oncemill.EventApplied, nil))
	case engine.Duplicate:
		kind := oncemill.EventDuplicate
		if cached {
			kind = oncemill.EventCachedDuplicate
		}
		if log := h.engine.Logger(); log.Enabled(j.ctx, slog.LevelWarn) {
			log.WarnContext(j.ctx, "duplicate message skipped", j.attrs()...)
		}
		h.engine.Observe(j.ctx, j.event(kind, nil))
		if j.letter != nil {
			return deadletter.Of(h.engine).ResolveRepeat(j.ctx, j.letter)
		}
	case engine.Mismatch:
		h.engine.Logger().WarnContext(j.ctx, "duplicate message has another payload than the one applied", j.attrs()...)
		h.engine.Observe(j.ctx, j.event(oncemill.EventMismatch, nil))
		// It may be another operation, or the correction of the first, so only a person drops it.
		return deadletter.ErrMismatch
	case engine.Stranded:
		return engine.ErrStranded
	case engine.Voided:
		return oncemill.Permanent(store.ErrSettled)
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
			err = fmt.Errorf("panic: %.4096s\n%s", fmt.Sprint(p), debug.Stack())
		}
	}()
	return f()
}
