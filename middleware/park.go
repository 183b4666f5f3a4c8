package middleware

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// park keeps a message as a dead letter. It fails only if the message's context ends first.
func (g *Guard) park(j *job, outcome engine.Outcome, cause error, attempts int) error {
	letter := kept.Letter{
		Key: j.storableKey(), Topic: j.topic, Message: j.msg.Copy(), Err: cause, Attempts: attempts, Replayed: j.letter != nil,
	}
	letter.LetterKey, letter.Reason = j.letterKey(letter.Key), reasonFor(outcome, cause, letter.Key)
	delete(letter.Message.Metadata, wire.MetadataReplay)
	for failures := 1; ; failures++ {
		switch err := kept.Of(g.engine).Park(j.ctx, letter); {
		case err == nil:
			g.engine.Logger().ErrorContext(j.ctx, "message parked as a dead letter", j.attrs("attempts", attempts, "error", brief(cause))...)
			g.engine.Observe(j.ctx, j.event(oncemill.EventParked, cause))
			return nil
		case errors.Is(err, tables.ErrNotFound):
			g.logDiscarded(j)
			return nil
		case j.ctx.Err() != nil:
			return backoff.Unavailable(fmt.Errorf("%s, and it could not be parked: %w", brief(cause), errors.Join(j.ctx.Err(), err)))
		default:
			g.engine.Logger().ErrorContext(j.ctx, "message cannot be parked yet", j.attrs("error", err)...)
			g.pause(j.ctx, failures)
		}
	}
}

// brief keeps an error that quotes a large message from filling the log.
func brief(err error) string { return string(tables.ErrorText(err)) }

var errDiscarded = errors.New("the replay's dead letter has been discarded")

// takeLetter removes a replay's letter in the transaction that applies it. Of a
// replay and a discard, exactly one therefore takes effect.
func (g *Guard) takeLetter(ctx context.Context, tx *engine.Tx, j *job) error {
	if j.letter == nil {
		return nil
	}
	err := g.engine.Tables().DeadLetters.Remove(ctx, tx, j.letter)
	if errors.Is(err, tables.ErrNotFound) {
		tx.RestsOnReads() // a discard that a failover undoes must not have cost the replay
		return errDiscarded
	}
	return err
}

func (g *Guard) logDiscarded(j *job) {
	g.engine.Logger().WarnContext(j.ctx, "replay skipped, because its dead letter is gone", j.attrs()...)
}

// storableKey gives a message without a valid key a stand-in id. It is a digest,
// so that repeats share it. Without an id it is random, because nothing shows
// that two such messages are the same.
func (j *job) storableKey() oncemill.Key {
	key := j.claim.Record.Key
	if key.Validate() == nil {
		return key
	}
	digest := wire.Digest(key)
	if key.BizID == "" {
		_, _ = rand.Read(digest[:]) // it never fails
	}
	sum := wire.Sum(digest[:], []byte(j.msg.Metadata[oncemill.MetadataExecuteTime]))
	key.BizID, key.ExecuteTime = identity.StandIn+hex.EncodeToString(sum[:16]), max(key.ExecuteTime, 0)
	key.BizType = key.BizType[:min(len(key.BizType), oncemill.MaxBizTypeBytes)]
	return key
}

func (j *job) letterKey(key oncemill.Key) []byte {
	if j.letter != nil {
		return j.letter
	}
	return kept.LetterKey(key, j.claim.Record.Fingerprint)
}
