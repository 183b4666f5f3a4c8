package middleware

// This file is what the guard does with a message that has failed. The engine has
// already said what kind of failure it was: internal/engine/failure.go explains how.
//
//	the failure                        under Stack                  under Middleware
//	part of the work has committed     park, even in a shutdown     park, and return the error
//	the message's context has ended    nack                         return the error
//	the database is unavailable        try again; no attempt used   return the error
//	the key came with other content    park                         park; see ParkMismatches
//	permanent, or the last attempt     park                         return the error
//	anything else                      try again; one attempt used  return the error
//
// A message whose group failed gets here only if the failure is its own, or touches
// every member. internal/grouping runs the others again without telling the guard.

import (
	"cmp"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/grouping"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// applyOrFail is the guard without the stack. It leaves failures to the middleware
// outside, but first parks the two kinds that a retry or an ack there would hide.
func (h *handler) applyOrFail(j *job) error {
	outcome, err := h.try(j)
	var parkErr error
	if outcome.Partial() {
		parkErr = h.parkPartial(j, outcome, err, 1)
	} else if errors.Is(err, kept.ErrMismatch) {
		if parkErr = h.park(j, outcome, err, 1); !h.cfg.ParkMismatches {
			err = nil
		}
	}
	return cmp.Or(parkErr, err)
}

// applyOrPark is the guard with the stack. It returns nil once the message is applied,
// skipped or parked, and an error only if the message's context ends first.
func (h *handler) applyOrPark(msg *message.Message) error {
	returned := false
	defer func() {
		if p := recover(); p != nil {
			panic(p) // an observer's, which is the router's to report
		}
		if !returned {
			h.parkExited(msg)
		}
	}()
	err := h.retry(msg)
	returned = true
	return err
}

// retry is the one retry loop. Every pass is a try, and a try that fails by the
// message's own fault is also an attempt.
func (h *handler) retry(msg *message.Message) error {
	var unverified []int64 // each try has a new job, which must know what the earlier ones left open
	for tries, attempts := 1, 0; ; tries++ {
		outcome := engine.Failed
		j, err := h.identify(msg)
		if err == nil {
			j.alone, j.claim.Unverified = attempts > 0, unverified
			outcome, err = h.try(j)
			unverified = j.claim.Unverified
		}
		switch {
		case outcome.Partial():
			return h.parkPartial(j, outcome, err, attempts+1)
		case err == nil || j.ctx.Err() != nil:
			return err
		case !errors.Is(err, oncemill.ErrUnavailable):
			if attempts++; attempts >= h.cfg.MaxAttempts || oncemill.IsPermanent(err) {
				return h.park(j, outcome, err, attempts)
			}
		}
		h.engine.Logger().WarnContext(j.ctx, "message failed, and will be tried again", j.attrs("attempts", attempts, "error", brief(err))...)
		h.engine.Observe(j.ctx, j.event(oncemill.EventRetried, err))
		if !h.pause(j.ctx, tries) {
			return errors.Join(j.ctx.Err(), err)
		}
	}
}

// partialGrace is how long after a shutdown parkPartial may take.
const partialGrace = 5 * time.Second

// parkPartial parks a message whose work has committed in part. It outlasts a
// shutdown, because a redelivery would pass for a duplicate.
func (g *Guard) parkPartial(j *job, outcome engine.Outcome, cause error, attempts int) error {
	ctx, cancel := backoff.Outlast(j.ctx, partialGrace)
	defer cancel()
	j.ctx = ctx
	return g.park(j, outcome, cause, attempts)
}

// parkExited parks a message whose handler has ended its goroutine. It also acks or
// nacks the message, because nothing will return to the router.
func (h *handler) parkExited(msg *message.Message) {
	j, _ := h.identify(msg)
	if h.park(j, engine.Failed, grouping.ErrExited, 1) == nil {
		msg.Ack()
	} else {
		msg.Nack()
	}
}

// reasonFor says why a message is parked. key is the one that its letter is stored under.
func reasonFor(outcome engine.Outcome, cause error, key oncemill.Key) string {
	switch {
	case outcome == engine.Leaked:
		return tables.ReasonLeaked
	case outcome == engine.CommittedEarly:
		return tables.ReasonCommittedEarly
	case errors.Is(cause, kept.ErrMismatch):
		return tables.ReasonMismatch
	case tables.IsStandIn(key.BizID):
		return tables.ReasonNoKey
	}
	return tables.ReasonFailed
}
