package middleware

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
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
	}, g.cfg.Timeout).applyOrPark)
}

// ShouldPoison reports whether an error from [Guard.Middleware] may be the
// message's fault, as opposed to an outage or a shutdown. Pass it to Watermill's
// PoisonQueueWithFilter.
func ShouldPoison(err error) bool {
	return !errors.Is(err, oncemill.ErrUnavailable) && !errors.Is(err, context.Canceled)
}

func (g *Guard) pause(ctx context.Context, failures int) bool {
	return backoff.Sleep(ctx, backoff.Delay(failures, g.cfg.MinBackoff, g.cfg.MaxBackoff))
}
