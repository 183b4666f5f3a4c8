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
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/grouping"
	"github.com/oncemill/oncemill/internal/ops/kept"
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
	groups *grouping.Grouper[*job]
}

func (g *Guard) newHandler(single message.HandlerFunc, timeout time.Duration) *handler {
	h := &handler{Guard: g, single: single, timeout: timeout}
	if g.cfg.GroupSize > 1 {
		h.groups = h.newGrouper(g.cfg.GroupSize)
	}
	return h
}

func (h *handler) newGrouper(maxSize int) *grouping.Grouper[*job] {
	run := h.runInGroup
	if h.batch != nil {
		run = h.run // callBatch recovers from a panic
	}
	return grouping.New(h.engine, maxSize, grouping.Handler[*job]{Run: run, Batch: h.batch != nil, Alone: h.applyAlone})
}

// try takes a message through the cache and the database once. If the error is nil,
// the message may be acked. Otherwise failure.go decides what happens to it.
func (h *handler) try(j *job) (engine.Outcome, error) {
	if j.foreign {
		return engine.Duplicate, nil // this consumer has had the original
	}
	if h.checkCache(j) {
		h.reportDuplicate(j, oncemill.EventCachedDuplicate)
		return engine.Duplicate, nil
	}
	var result engine.Result
	if h.groups != nil && !j.alone && j.letter == nil {
		result = h.groups.Apply(j)
	} else {
		result, _ = h.applyAlone(j)
	}
	if errors.Is(result.Err, errDiscarded) {
		h.logDiscarded(j)
		return result.Outcome, nil
	}
	h.addToCache(j, result.Outcome)
	return h.conclude(j, result)
}

// applyAlone also returns how long the handler took, without any wait for the database.
func (h *handler) applyAlone(j *job) (result engine.Result, took time.Duration) {
	result = h.engine.ApplyMessage(j.ctx, &j.claim, func(ctx context.Context, tx *engine.Tx, _ []int) error {
		if err := h.takeLetter(ctx, tx, j); err != nil {
			return err
		}
		defer func(start time.Time) { took = time.Since(start) }(time.Now())
		return h.run(ctx, tx, []*job{j})
	})
	return result, took
}

// conclude reports what the database said of a message, and does what follows from it.
func (h *handler) conclude(j *job, result engine.Result) (engine.Outcome, error) {
	err := result.Err
	switch result.Outcome {
	case engine.Applied:
		h.engine.Observe(j.ctx, j.event(oncemill.EventApplied, nil))
	case engine.Duplicate:
		h.reportDuplicate(j, oncemill.EventDuplicate)
		if j.letter != nil {
			var committedEarly bool
			if committedEarly, err = kept.Of(h.engine).ResolveRepeat(j.ctx, j.letter); committedEarly {
				return engine.CommittedEarly, engine.ErrCommittedEarly
			}
		}
	case engine.Mismatch:
		h.engine.Logger().WarnContext(j.ctx, "duplicate message has another payload than the one applied", j.attrs()...)
		h.engine.Observe(j.ctx, j.event(oncemill.EventMismatch, nil))
		// It may be another operation, or the correction of the first, so only a person drops it.
		err = kept.ErrMismatch
	case engine.Voided:
		err = oncemill.Permanent(store.ErrSettled)
	}
	return result.Outcome, err
}

func (h *handler) reportDuplicate(j *job, kind oncemill.EventKind) {
	if log := h.engine.Logger(); log.Enabled(j.ctx, slog.LevelWarn) {
		log.WarnContext(j.ctx, "duplicate message skipped", j.attrs()...)
	}
	h.engine.Observe(j.ctx, j.event(kind, nil))
}

// runInGroup runs the handler for one member of a group. That happens on the group's
// goroutine, where no middleware of the router's could recover from a panic.
func (h *handler) runInGroup(ctx context.Context, tx *engine.Tx, member []*job) error {
	return recovering(func() error { return h.run(withValues{ctx, member[0].ctx}, tx, member) })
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
