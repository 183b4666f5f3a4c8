package middleware

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/deadletter"
	"github.com/oncemill/oncemill/internal/wire"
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

// persist returns nil once the message is applied, skipped or parked, and an
// error only if its context ends first.
func (h *handler) persist(msg *message.Message) error {
	for tries, attempts := 1, 0; ; tries++ {
		j, err := h.identify(msg)
		if err == nil {
			j.alone = attempts > 0
			err = h.process(j)
		}
		if err == nil || j.ctx.Err() != nil {
			return err
		}
		if !errors.Is(err, oncemill.ErrUnavailable) {
			if attempts++; attempts >= h.cfg.MaxAttempts || oncemill.IsPermanent(err) {
				return h.park(j, err, attempts)
			}
		}
		h.engine.Logger().WarnContext(j.ctx, "message failed, and will be tried again", j.attrs("attempts", attempts, "error", err)...)
		h.engine.Observe(j.ctx, j.event(oncemill.EventRetried, err))
		if !h.pause(j.ctx, tries) {
			return errors.Join(j.ctx.Err(), err)
		}
	}
}

func (g *Guard) pause(ctx context.Context, failures int) bool {
	return backoff.Sleep(ctx, backoff.Delay(failures, g.cfg.MinBackoff, g.cfg.MaxBackoff))
}

func (g *Guard) park(j *job, cause error, attempts int) error {
	letter := deadletter.Letter{Key: j.storableKey(), Topic: j.topic, Message: j.msg.Copy(), Err: cause, Attempts: attempts}
	letter.LetterKey = j.letterKey(letter.Key, cause)
	delete(letter.Message.Metadata, wire.MetadataReplay)
	for failures := 1; ; failures++ {
		err := deadletter.Of(g.engine).Park(j.ctx, letter)
		if err == nil {
			break
		}
		g.engine.Logger().ErrorContext(j.ctx, "message cannot be parked yet", j.attrs("error", err)...)
		if !g.pause(j.ctx, failures) {
			return errors.Join(j.ctx.Err(), err, cause)
		}
	}
	g.engine.Logger().ErrorContext(j.ctx, "message parked as a dead letter", j.attrs("attempts", attempts, "error", cause)...)
	g.engine.Observe(j.ctx, j.event(oncemill.EventParked, cause))
	return nil
}

// storableKey gives a message without a valid key a stand-in id. For a key that
// is too long it is a digest, so repeats share it. Without an id it is random,
// because nothing shows that two such messages are the same.
func (j *job) storableKey() oncemill.Key {
	key := j.record.Key
	if key.Validate() == nil {
		return key
	}
	digest := wire.Digest(key)
	if key.BizID == "" {
		_, _ = rand.Read(digest[:]) // it never fails
	}
	key.BizID = "unidentified-" + hex.EncodeToString(digest[:16])
	key.BizType = key.BizType[:min(len(key.BizType), oncemill.MaxBizTypeBytes)]
	return key
}

// letterKey gives one dead letter per key, and one per payload to mismatches,
// whose payloads are the point of keeping them.
func (j *job) letterKey(key oncemill.Key, cause error) []byte {
	if j.letter != nil {
		return j.letter
	}
	digest := wire.Digest(key)
	if errors.Is(cause, oncemill.ErrPayloadMismatch) {
		copy(digest[len(digest)/2:], j.record.Fingerprint)
	}
	return digest[:]
}
