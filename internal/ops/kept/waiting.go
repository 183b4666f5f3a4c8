package kept

import (
	"cmp"
	"context"
	"errors"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// KeyHash returns the hash under which a message waits. A message with no ordering key
// waits under its letter key, and so behind no other.
func KeyHash(orderingKey string, letterKey []byte) int64 {
	return tables.KeyHash(cmp.Or(orderingKey, string(letterKey)))
}

// LetterRow returns the waiting row that stands for a letter, which was read with its metadata.
func LetterRow(letter tables.Kept) tables.WaitingRow {
	orderingKey := ""
	if msg, delivery, err := Rebuild(letter.Content); err == nil || errors.Is(err, wire.ErrErased) { // a letter that cannot be read has no key to keep order in
		orderingKey = wire.OrderingKey(msg.Metadata, delivery)
	}
	return tables.WaitingRow{
		LetterKey: letter.LetterKey, LetterID: letter.Ref.ID, Key: letter.Key, Topic: letter.Topic,
		KeyHash: KeyHash(orderingKey, letter.LetterKey),
	}
}

// SetAside is [tables.Waiting.Add] for a row of any size.
func (m Messages) SetAside(ctx context.Context, row tables.WaitingRow) error {
	err := m.waiting.Add(ctx, row)
	if mayBeTooLarge(row.Content, err) {
		err = m.store(ctx, func(ctx context.Context, tx *engine.Tx) error { return m.waiting.AddInParts(ctx, tx, row) })
	}
	return err
}

// NoteFailure adds a failed try to the history, once its message waits with the state after.
// before is the state that the message's row had, or zero if it had none.
//
// A failure that uses no attempt may repeat without end, as in an outage. After the first
// few of those, only the 16th, the 32nd and so on are stored.
func (m Messages) NoteFailure(ctx context.Context, key oncemill.Key, topic string, before, after tables.Retry) {
	const firstFew = 8
	free := after.Failures - after.Attempts
	if before.Failures == 0 || after.Attempts > before.Attempts || free <= firstFew || free&(free-1) == 0 {
		m.history.NoteAttempt(ctx, tables.HistoryEntry{Kind: tables.HistoryFailed, Key: key, Topic: topic, Detail: after.Error, Attempts: after.Attempts})
	}
}

// RemoveLeased removes a row that a poller has finished with. It leaves one whose
// lease has ended, which then runs again. [tables.Waiting.Advance] must follow.
func (m Messages) RemoveLeased(ctx context.Context, row tables.WaitingRow) error {
	err := m.engine.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) error { return m.waiting.RemoveLeased(ctx, tx, row) })
	if errors.Is(err, tables.ErrNotFound) {
		return nil
	}
	return err
}
