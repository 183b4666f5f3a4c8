package kept

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// ErrMismatch is the guard's own finding, which no error from a handler can pass for.
var ErrMismatch = oncemill.Permanent(oncemill.ErrPayloadMismatch)

// Letter is a message that a consumer gives up on.
type Letter struct {
	// LetterKey is unique in the table. Parking it again keeps the first message.
	LetterKey []byte
	Key       oncemill.Key
	Topic     string
	Message   *message.Message
	// Delivery is nil if the subscriber gave none.
	Delivery *oncemill.Delivery
	// Reason is [tables.ReasonFailed] or one of its kind.
	Reason   string
	Err      error
	Attempts int
	// Replayed is set if the message is the replay of the letter with this LetterKey.
	Replayed bool
	// From is the leased waiting row that the message came from, or nil.
	From *tables.WaitingRow
	// Hold, unless it is nil, is stored with the letter's id, to keep its ordering key closed.
	Hold *tables.WaitingRow
}

// LetterKey is shared by a message's repeats. Other content under the same key
// gets its own, as it may be the correction of the first.
func LetterKey(key oncemill.Key, fingerprint []byte) []byte {
	digest := wire.Digest(key)
	copy(digest[len(digest)/2:], fingerprint)
	return digest[:]
}

// Park stores a letter, removes l.From and stores l.Hold, in one transaction. It does none
// of that, and gives [tables.ErrNotFound], if the message is no longer the caller's: its
// row's lease has ended, or it is the replay of a letter that has been discarded.
// [tables.Waiting.Advance] must follow.
func (m Messages) Park(ctx context.Context, l Letter) error {
	content := ContentOf(l.Message, l.Delivery)
	err := m.park(ctx, l, content, m.letters.Add)
	if mayBeTooLarge(content, err) {
		err = m.park(ctx, l, content, m.letters.AddInParts)
	}
	if err == nil {
		m.history.NoteAttempt(ctx, tables.HistoryEntry{Kind: tables.HistoryParked, Key: l.Key, Topic: l.Topic, Detail: l.Err.Error(), Attempts: l.Attempts})
	}
	return err
}

type addLetter func(ctx context.Context, tx dbconn.Execer, letterKey []byte, topic string, c tables.Content, f tables.Failure) error

func (m Messages) park(ctx context.Context, l Letter, content tables.Content, add addLetter) error {
	failure := tables.Failure{Key: l.Key, Reason: l.Reason, Err: l.Err, Attempts: l.Attempts}
	// A handler that ends its transaction early may also have committed the removal
	// of its letter and its row. That is no discard, so the letter is stored anyway.
	partial := l.Reason == tables.ReasonCommittedEarly || l.Reason == tables.ReasonLeaked
	excused := func(err error) bool { return partial && errors.Is(err, tables.ErrNotFound) }
	return m.store(ctx, func(ctx context.Context, tx *engine.Tx) (err error) {
		if l.Replayed {
			err = m.letters.NoteFailedReplay(ctx, tx, l.LetterKey, failure)
		}
		if !l.Replayed || excused(err) {
			err = add(ctx, tx, l.LetterKey, l.Topic, content, failure)
		}
		if err == nil && l.From != nil {
			if err = m.waiting.RemoveLeased(ctx, tx, *l.From); excused(err) {
				err = nil
			}
		}
		if err != nil || l.Hold == nil {
			return err
		}
		hold := *l.Hold
		if hold.LetterID, err = m.letters.IDOf(ctx, tx, l.LetterKey); err != nil {
			return err
		}
		return m.waiting.AddHold(ctx, tx, hold)
	})
}

// store runs a transaction that a message's ack waits for.
func (m Messages) store(ctx context.Context, work func(context.Context, *engine.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, dbconn.StatementLimit)
	defer cancel()
	return m.engine.Maintain(ctx, work)
}

// mayBeTooLarge takes the error from storing content in one statement, and reports whether to
// try parts. A server, a proxy and a driver each have their own limit on a statement, and some
// only hang up, so the error does not say whether size was the cause.
func mayBeTooLarge(content tables.Content, err error) bool {
	return err != nil && !errors.Is(err, tables.ErrNotFound) && content.Size() > tables.PartBytes
}
