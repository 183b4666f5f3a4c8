package stack

// This file takes one due row back through its subscription, and so through the router
// and the user's middleware, to [Stack.Run].

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// dueRow is a leased row on its way to the handler. It travels in the message's context.
type dueRow struct {
	stack *Stack
	row   tables.WaitingRow
	// closing is the subscription's context.
	closing context.Context
	// handled is set once Run has dealt with a message that was sent for the row, and
	// settled once the row has been removed or rescheduled.
	handled, settled atomic.Bool
}

type dueKey struct{}

// sentFor returns the row that the message was sent for, or nil. Unlike m.due, it is
// also set if middleware has turned the row's message into another.
func (m *Message) sentFor() *dueRow {
	if m.arrival == nil {
		return nil
	}
	due, _ := m.Ctx.Value(dueKey{}).(*dueRow)
	return due
}

// recogniseDue sets m.due if m is the message of a due row. It takes the error of
// identifying m, and returns the one that still stands.
//
// The message keeps the key that it had at first. An extractor may not find that again,
// if it reads what only the subscriber's own messages carry, or has changed since.
func (s *Stack) recogniseDue(m *Message, err error) error {
	due := m.sentFor()
	if due == nil || due.stack != s || due.settled.Load() || m.Key.Consumer != due.row.Key.Consumer {
		return err
	}
	switch row := &due.row; {
	case row.LetterID != 0:
		m.Letter = row.LetterKey
	case m.Key != row.Key && !tables.IsStandIn(row.Key.BizID):
		content, contentErr := s.cfg.Identifier.contentOf(m.Msg, row.Key)
		if contentErr != nil || !bytes.HasSuffix(row.LetterKey, content.Fingerprint) {
			return err
		}
		m.Key, m.Content, err = row.Key, content, nil
	}
	m.due = due
	return err
}

// deliver runs the leased row with the given id. The caller holds the subscription.
func (s *Stack) deliver(c *consumer, sub *subscription.Subscription, id, token int64) {
	ctx, cancel := backoff.Outlast(sub.Context(), cleanUpLimit)
	defer cancel()
	row, err := s.waiting.Load(ctx, nil, id)
	if errors.Is(err, tables.ErrNotFound) || (err == nil && row.Token != token) {
		return
	}
	if err == nil {
		err = s.deliverRow(ctx, c, sub, &dueRow{stack: s, row: row, closing: sub.Context()})
	}
	s.warnOf(ctx, c, err)
}

func (s *Stack) deliverRow(ctx context.Context, c *consumer, sub *subscription.Subscription, due *dueRow) error {
	row := due.row
	if row.FirstID != row.ID && !row.Retry.Early { // a replay has gone ahead of it, say
		row.Retry.Behind = true
		return s.reschedule(ctx, c, due, row.Retry)
	}
	if row.LetterID != 0 {
		letter, err := s.engine.Tables().DeadLetters.Kept.Get(ctx, row.LetterID, tables.Whole)
		switch {
		case errors.Is(err, tables.ErrNotFound):
			s.removeRow(c, due, false)
			return nil
		case err != nil:
			return err
		case !letter.Replaying:
			s.holdOrRemove(c, due)
			return nil
		}
		row.Content = letter.Content
	}
	msg, delivery, err := kept.Rebuild(row.Content)
	if err != nil {
		return fmt.Errorf("waiting row %d: %w", row.ID, err)
	}
	m := &Message{Msg: msg, Topic: sub.Topic, due: due, arrival: &subscription.Arrival{Subscription: sub, Original: msg}}
	if m.Key = row.Key; row.LetterID != 0 {
		m.Letter = row.LetterKey
		msg.Metadata[wire.MetadataReplay] = wire.Replay{Store: s.engine.ID(), Key: row.Key, Topic: sub.Topic, Letter: row.LetterKey}.Encode()
	}
	if delivery.Topic == "" {
		delivery.Topic = row.Topic
	}

	acked := sub.Deliver(msg, func(ctx context.Context) context.Context {
		return context.WithValue(oncemill.WithDelivery(ctx, delivery), dueKey{}, due)
	})
	switch {
	case due.settled.Load():
	case acked && due.handled.Load():
		s.removeRow(c, due, false)
	case sub.Context().Err() != nil: // give it back, so that another process need not wait for the lease
		ctx, cancel := cleanUpContext()
		defer cancel()
		row.Retry.Pause = 0
		return s.reschedule(ctx, c, due, row.Retry)
	default:
		m.Ctx = oncemill.WithDelivery(sub.Context(), delivery)
		return s.failOutside(c, m, acked)
	}
	return nil
}

// failOutside counts an attempt for a due row whose fate middleware outside the guard
// has decided. An ack there must not drop the message: middleware that skips a UUID
// it has seen, for example, does not know that the first try failed.
func (s *Stack) failOutside(c *consumer, m *Message, acked bool) error {
	cause := errors.New("middleware outside the guard failed the message when it came back from the waiting table")
	if acked {
		cause = errors.New("middleware outside the guard acked the message when it came back from the waiting table, and did not pass it on")
	}
	r := retrier{Stack: s, m: m, consumer: c, retry: m.due.row.Retry}
	return r.fail(engine.Failed, cause)
}
