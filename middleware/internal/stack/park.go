package stack

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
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
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// partialGrace is how long after a shutdown the parking of partly committed work may take.
const partialGrace = 5 * time.Second

// holdCheck is how often a row that holds a key looks whether its letter is still there.
// A replay or a discard does not wait for that, unless it comes from the first release.
const holdCheck = time.Minute

// park keeps a message as a dead letter. It fails only if the message is closing.
func (s *Stack) park(c *consumer, m *Message, outcome engine.Outcome, cause error, attempts int) error {
	if outcome.Partial() { // a redelivery would pass for a duplicate, so this outlasts a shutdown
		ctx, cancel := backoff.Outlast(subscription.WithArrival(m.Ctx, nil), partialGrace)
		defer cancel()
		outlasting := *m
		outlasting.Ctx, m = ctx, &outlasting
	}
	letter := kept.Letter{Key: m.storableKey(), Topic: m.Topic, Err: cause, Attempts: attempts, Replayed: m.Letter != nil}
	letter.Message, letter.Delivery = m.asDelivered()
	letter.LetterKey, letter.Reason = m.letterKey(letter.Key), reasonFor(outcome, cause, letter.Key)

	if m.due != nil {
		letter.From = &m.due.row
	}
	write := func() error { return s.kept.Park(m.Ctx, letter) }
	if hash, ordered := m.keyHash(); ordered && s.cfg.HoldKeys && m.arrival != nil {
		letter.Hold = &tables.WaitingRow{LetterKey: letter.LetterKey, Key: letter.Key, KeyHash: hash, Topic: m.Topic, Retry: tables.Retry{Pause: holdCheck}}
		write = func() error { return c.whileAdding(func() error { return s.kept.Park(m.Ctx, letter) }) }
	}

	gone := false
	err := s.persist(m, "message cannot be parked yet", func() error {
		err := write()
		if gone = errors.Is(err, tables.ErrNotFound); gone {
			return nil
		} else if err != nil {
			return err
		}
		return c.checkStored(m.Ctx)
	})
	if err != nil {
		return fmt.Errorf("%s, and it could not be parked: %w", brief(cause), err)
	}
	if m.due != nil {
		s.removeRow(c, m.due, !gone)
	}
	if gone {
		s.logGone(m)
		return nil
	}
	if letter.Reason == tables.ReasonCrashed {
		s.crashes.forget(m)
	}
	s.engine.Logger().ErrorContext(m.Ctx, "message parked as a dead letter", m.Attrs("attempts", attempts, "error", brief(cause))...)
	s.engine.Observe(m.Ctx, m.Event(oncemill.EventParked, cause))
	return nil
}

// ErrGone is for a message that a person has parked or discarded while it was on its way,
// or whose waiting row another process has taken.
var ErrGone = errors.New("the message's dead letter or waiting row is gone")

// Take removes the message's dead letter and waiting row, if it has them, in the
// transaction that applies it. Of that and a person's discard, exactly one therefore takes
// effect. Call it before the handler: the row's lock then stands in for its lease. If the
// error is [ErrGone], Try must return it.
//
// A guard that has no such transaction need not call Take.
func (s *Stack) Take(ctx context.Context, tx *engine.Tx, m *Message) (err error) {
	if m.Letter == nil && m.due == nil {
		return nil
	}
	if m.Letter != nil {
		err = s.engine.Tables().DeadLetters.Remove(ctx, tx, m.Letter)
	}
	if err == nil && m.due != nil {
		err = s.waiting.RemoveLeased(ctx, tx, m.due.row)
	}
	if errors.Is(err, tables.ErrNotFound) {
		tx.RestsOnReads() // a discard that a failover undoes must not have cost the replay
		return ErrGone
	}
	tx.AfterCommit(func() { m.taken = true })
	return err
}

// CheckLetter returns [ErrGone] for the replay of a letter that has been discarded. It is for a
// guard whose work begins outside a transaction, and so before [Stack.Take] could tell.
func (s *Stack) CheckLetter(m *Message) error {
	if m.Letter == nil {
		return nil
	}
	_, found, err := s.engine.Tables().DeadLetters.Find(m.Ctx, m.Letter)
	if err == nil && !found {
		return ErrGone
	}
	return backoff.Unavailable(err)
}

// resolveLetter finishes a try that has left the message nothing to do, but may have left its letter.
func (s *Stack) resolveLetter(m *Message, outcome engine.Outcome, err error) (engine.Outcome, error) {
	switch {
	case errors.Is(err, ErrGone):
		s.logGone(m)
		return outcome, nil
	case err != nil || m.Letter == nil || m.taken:
		return outcome, err
	}
	committedEarly, err := s.kept.ResolveRepeat(m.Ctx, m.Letter)
	if committedEarly {
		return engine.CommittedEarly, engine.ErrCommittedEarly
	}
	return outcome, err
}

func (s *Stack) logGone(m *Message) {
	text := "replay skipped, because its dead letter is gone or its row has been taken"
	if m.Letter == nil {
		text = "waiting message skipped, because its row has been parked or taken meanwhile"
	}
	s.engine.Logger().WarnContext(m.Ctx, text, m.Attrs()...)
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
	case errors.Is(cause, errCrashed):
		return tables.ReasonCrashed
	case errors.Is(cause, ErrHung):
		return tables.ReasonHung
	}
	return tables.ReasonFailed
}

// asDelivered returns the message to store. It will pass through the router's middleware
// again, so where possible it is the one from before that middleware changed anything.
func (m *Message) asDelivered() (*message.Message, *oncemill.Delivery) {
	msg := m.Msg
	if a := cmp.Or(m.arrival, m.wayBack()); a != nil {
		msg = a.Original
	}
	msg = msg.Copy()
	delete(msg.Metadata, wire.MetadataReplay)
	if d, ok := oncemill.DeliveryFrom(m.Ctx); ok {
		return msg, &d
	}
	return msg, nil
}

// storableKey gives a message without a valid key a stand-in id. It is a digest,
// so that repeats share it. Without an id it is random, because nothing shows
// that two such messages are the same.
func (m *Message) storableKey() oncemill.Key {
	key := m.Key
	if key.Validate() == nil {
		return key
	}
	if m.due != nil {
		return m.due.row.Key
	}
	digest := wire.Digest(key)
	if key.BizID == "" {
		_, _ = rand.Read(digest[:]) // it never fails
	}
	sum := wire.Sum(digest[:], []byte(m.Msg.Metadata[oncemill.MetadataExecuteTime]))
	key.BizID, key.ExecuteTime = identity.StandIn+hex.EncodeToString(sum[:16]), max(key.ExecuteTime, 0)
	key.BizType = key.BizType[:min(len(key.BizType), oncemill.MaxBizTypeBytes)]
	return key
}

func (m *Message) letterKey(key oncemill.Key) []byte {
	if m.due != nil && key == m.due.row.Key {
		return m.due.row.LetterKey
	}
	if m.Letter != nil {
		return m.Letter
	}
	return kept.LetterKey(key, m.Content.Fingerprint)
}
