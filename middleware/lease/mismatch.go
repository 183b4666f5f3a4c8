package lease

import (
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// mismatchPause slows the redeliveries of a mismatch that no poison queue takes.
const mismatchPause = time.Second

// keepMismatch deals with a message whose key is done, but for other content. It
// may be another operation, so it is acked only once it is kept somewhere.
func (g *Guard) keepMismatch(j *job) error {
	ctx, log := j.msg.Context(), g.backend.Logger
	g.observe(j, oncemill.Event{Kind: oncemill.EventMismatch})
	if g.backend.Store == nil {
		log.ErrorContext(ctx, "key is done with other content, and the message will come again until a poison queue takes it", j.attrs()...)
		backoff.Sleep(ctx, min(mismatchPause, g.cfg.Wait))
		return kept.ErrMismatch
	}
	letter := kept.Letter{
		LetterKey: j.Letter, Replayed: j.Letter != nil,
		Key: j.Key, Topic: j.topic, Message: j.msg.Copy(), Err: kept.ErrMismatch, Reason: tables.ReasonMismatch, Attempts: 1,
	}
	if !letter.Replayed {
		letter.LetterKey = kept.LetterKey(j.Key, j.content.Fingerprint)
	}
	delete(letter.Message.Metadata, wire.MetadataReplay)
	switch err := kept.Of(g.backend.Store).Park(ctx, letter); {
	case errors.Is(err, tables.ErrNotFound): // a person has discarded it meanwhile
		return nil
	case err != nil:
		return backoff.Unavailable(fmt.Errorf("lease: park a mismatch: %w", err))
	}
	log.ErrorContext(ctx, "message parked as a dead letter", j.attrs("error", letter.Err)...)
	g.observe(j, oncemill.Event{Kind: oncemill.EventParked, Err: letter.Err})
	return nil
}

// discarded reports whether the message is the replay of a letter that is gone.
func (g *Guard) discarded(j *job) (bool, error) {
	if j.Letter == nil || g.backend.Store == nil {
		return false, nil
	}
	_, found, err := g.backend.Store.Tables().DeadLetters.Find(j.msg.Context(), j.Letter)
	if err == nil && !found {
		g.backend.Logger.WarnContext(j.msg.Context(), "replay skipped, because its dead letter is gone", j.attrs()...)
	}
	return !found, backoff.Unavailable(err)
}

// removeLetter ends a replay whose key is done.
func (g *Guard) removeLetter(j *job) error {
	if j.Letter == nil || g.backend.Store == nil {
		return nil
	}
	committedEarly, err := kept.Of(g.backend.Store).ResolveRepeat(j.msg.Context(), j.Letter)
	if committedEarly {
		return engine.ErrCommittedEarly
	}
	return err
}
