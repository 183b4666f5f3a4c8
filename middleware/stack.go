package middleware

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
)

// Stack is the guard with all that it needs around it, as one middleware. It
// recovers from panics, times the handler out, retries with back-off, and then
// parks the message in the dead_letter table and acks it. A permanent error
// parks at once. A database outage is waited out, and a shutdown nacks; neither
// uses an attempt.
func (g *Guard) Stack(h message.HandlerFunc) message.HandlerFunc {
	return g.unlessBatch(h, g.newHandler(func(msg *message.Message) (outputs []*message.Message, err error) {
		err = recovering(func() (err error) { outputs, err = h(msg); return err })
		return outputs, err
	}, g.cfg.Timeout).persist)
}

// ShouldPoison reports whether an error from [Guard.Middleware] may be the
// message's fault, as opposed to an outage or a shutdown. Pass it to Watermill's
// PoisonQueueWithFilter.
func ShouldPoison(err error) bool {
	return !errors.Is(err, oncemill.ErrUnavailable) && !errors.Is(err, context.Canceled)
}

var errExited = errors.New("the handler ended its goroutine with runtime.Goexit, as t.Fatal does")

// persist returns nil once the message is applied, skipped or parked, and an
// error only if its context ends first.
func (h *handler) persist(msg *message.Message) error {
	returned := false
	defer func() {
		if p := recover(); p != nil {
			panic(p) // an observer's, which is the router's to report
		}
		if !returned {
			h.parkExited(msg)
		}
	}()
	err := h.attempt(msg)
	returned = true
	return err
}

// parkExited also answers for the message, since nothing returns to the router.
func (h *handler) parkExited(msg *message.Message) {
	j, _ := h.identify(msg)
	if h.park(j, errExited, 1) == nil {
		msg.Ack()
	} else {
		msg.Nack()
	}
}

func (h *handler) attempt(msg *message.Message) error {
	var abandoned []int64
	for tries, attempts := 1, 0; ; tries++ {
		j, err := h.identify(msg)
		if err == nil {
			j.alone, j.record.Abandoned = attempts > 0, abandoned
			err = h.try(j)
			abandoned = j.record.Abandoned
		}
		if _, leaked := errors.AsType[*engine.LeakError](err); leaked {
			return h.parkLeak(j, err, attempts+1)
		}
		if err == nil || j.ctx.Err() != nil {
			return err
		}
		if !errors.Is(err, oncemill.ErrUnavailable) {
			if attempts++; attempts >= h.cfg.MaxAttempts || oncemill.IsPermanent(err) {
				return h.park(j, err, attempts)
			}
		}
		h.engine.Logger().WarnContext(j.ctx, "message failed, and will be tried again", j.attrs("attempts", attempts, "error", brief(err))...)
		h.engine.Observe(j.ctx, j.event(oncemill.EventRetried, err))
		if !h.pause(j.ctx, tries) {
			return errors.Join(j.ctx.Err(), err)
		}
	}
}

// leakGrace is how long after a shutdown a leak may take to be parked.
const leakGrace = 5 * time.Second

// parkLeak outlasts a shutdown, since a redelivery would pass for a duplicate.
func (g *Guard) parkLeak(j *job, cause error, attempts int) error {
	ctx, cancel := backoff.Outlast(j.ctx, leakGrace)
	defer cancel()
	j.ctx = ctx
	return g.park(j, cause, attempts)
}

func (g *Guard) pause(ctx context.Context, failures int) bool {
	return backoff.Sleep(ctx, backoff.Delay(failures, g.cfg.MinBackoff, g.cfg.MaxBackoff))
}
