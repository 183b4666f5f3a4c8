package stack

// This file is the changes that the stack makes to waiting rows. A step that only lets the
// next row run sooner may fail: the poller's search for stranded rows, or the end of a
// lease, then has the same effect.

import (
	"context"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// setAside stores a message that has failed, with r.retry.
func (r *retrier) setAside(cause error) (err error) {
	m, c := r.m, r.consumer
	var before tables.Retry
	if m.due != nil {
		before = m.due.row.Retry
		c.share.dueFailed()
		err = r.reschedule(m.Ctx, c, m.due, r.retry)
	} else if err = r.addRow(m.Ctx, c, m.newRow(r.retry)); err == nil && !r.retry.Early {
		c.noteSetAside()
	}
	if err != nil {
		return err
	}
	r.kept.NoteFailure(m.Ctx, m.storableKey(), m.Topic, before, r.retry)
	r.engine.Logger().WarnContext(m.Ctx, "message failed, and waits for its next try",
		m.Attrs("attempts", r.retry.Attempts, "pause", r.retry.Pause, "error", brief(cause))...)
	r.engine.Observe(m.Ctx, m.Event(oncemill.EventRetried, cause))
	if m.due == nil {
		r.engine.Observe(m.Ctx, m.Event(oncemill.EventWaiting, cause))
	}
	return nil
}

// waitBehind stores a message whose key is held by an earlier one.
func (r *retrier) waitBehind() error {
	m, retry := r.m, r.retry
	retry.Behind, retry.Pause = true, 0
	row := m.newRow(retry)
	if err := r.addRow(m.Ctx, r.consumer, row); err != nil {
		return err
	}
	r.advance(m.Ctx, r.consumer, row.KeyHash) // the row ahead may have gone since the lookup
	r.engine.Observe(m.Ctx, m.Event(oncemill.EventWaiting, nil))
	return nil
}

// replayFromTable takes a replay that came through the broker. Its row is usually there
// already, and the message was only sent to show this handler its way back in.
func (r *retrier) replayFromTable(m *Message) error {
	letter, found, err := r.engine.Tables().DeadLetters.Find(m.Ctx, m.Letter)
	if !found || !letter.Replaying {
		return err
	}
	row := m.newRow(tables.Retry{})
	row.LetterID, row.Content = letter.Ref.ID, tables.Content{}
	return r.addRow(m.Ctx, r.consumer, row)
}

func (m *Message) newRow(retry tables.Retry) tables.WaitingRow {
	row := tables.WaitingRow{Key: m.storableKey(), Topic: m.Topic, Content: kept.ContentOf(m.asDelivered()), Retry: retry}
	row.LetterKey = m.letterKey(row.Key)
	var ordered bool
	if row.KeyHash, ordered = m.keyHash(); !ordered {
		row.KeyHash = kept.KeyHash("", row.LetterKey)
	}
	return row
}

func (s *Stack) addRow(ctx context.Context, c *consumer, row tables.WaitingRow) error {
	err := c.whileAdding(func() error { return s.kept.SetAside(ctx, row) })
	if err == nil {
		err = c.checkStored(ctx)
	}
	if err == nil && !row.Retry.Behind {
		s.poller.expect(c, row.Retry.Pause)
	}
	return err
}

// reschedule ends a due row's lease.
func (s *Stack) reschedule(ctx context.Context, c *consumer, due *dueRow, retry tables.Retry) error {
	if err := s.waiting.Reschedule(ctx, due.row, retry); err != nil {
		return err
	}
	due.settled.Store(true)
	if retry.Behind || retry.Early != due.row.Retry.Early { // another row may be the key's first now
		s.advance(ctx, c, due.row.KeyHash)
	}
	if !retry.Behind {
		s.poller.expect(c, retry.Pause)
	}
	return nil
}

// removeRow removes a due row, unless its message's transaction has, and lets its key move on.
func (s *Stack) removeRow(c *consumer, due *dueRow, removed bool) {
	ctx, cancel := backoff.Outlast(due.closing, cleanUpLimit)
	defer cancel()
	due.settled.Store(true)
	if !removed {
		s.warnOf(ctx, c, s.kept.RemoveLeased(ctx, due.row))
	}
	s.advance(ctx, c, due.row.KeyHash)
}

// holdOrRemove deals with the due row of a letter that is not being replayed.
func (s *Stack) holdOrRemove(c *consumer, due *dueRow) {
	if !s.cfg.HoldKeys || due.row.KeyHash == kept.KeyHash("", due.row.LetterKey) {
		s.removeRow(c, due, false)
		return
	}
	ctx, cancel := backoff.Outlast(due.closing, cleanUpLimit)
	defer cancel()
	due.settled.Store(true)
	s.warnOf(ctx, c, s.reschedule(ctx, c, due, tables.Retry{Pause: holdCheck}))
}

func (s *Stack) advance(ctx context.Context, c *consumer, keyHash int64) {
	woke, err := s.waiting.Advance(ctx, c.name, keyHash)
	if s.warnOf(ctx, c, err); woke {
		s.poller.expect(c, 0)
	}
}

// wakeEarly has the early messages of a key tried again, now that m has been applied.
func (s *Stack) wakeEarly(c *consumer, m *Message) {
	hash, ordered := m.keyHash()
	if !ordered {
		return
	}
	woke, err := s.waiting.WakeEarly(m.Ctx, c.name, hash)
	if s.warnOf(m.Ctx, c, err); woke {
		s.poller.expect(c, 0)
	}
}

func (s *Stack) warnOf(ctx context.Context, c *consumer, err error) {
	if err != nil && ctx.Err() == nil {
		s.engine.Logger().WarnContext(ctx, "a waiting message may run late, because its row could not be read or changed", "consumer", c.name, "error", err)
	}
}
