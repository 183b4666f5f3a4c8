package kept

import (
	"context"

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
}

// LetterKey is shared by a message's repeats. Other content under the same key
// gets its own, as it may be the correction of the first.
func LetterKey(key oncemill.Key, fingerprint []byte) []byte {
	digest := wire.Digest(key)
	copy(digest[len(digest)/2:], fingerprint)
	return digest[:]
}

// Park stores a letter. A replay whose letter has been discarded stays discarded,
// and gives [tables.ErrNotFound].
func (m Messages) Park(ctx context.Context, l Letter) error {
	failure := tables.Failure{Key: l.Key, Reason: l.Reason, Err: l.Err, Attempts: l.Attempts}
	if l.Replayed {
		err := m.letters.NoteFailedReplay(ctx, l.LetterKey, failure)
		// A handler that ends its transaction early may also have committed the
		// removal of its letter. That is no discard, so the letter is stored again.
		if err == nil || (l.Reason != tables.ReasonCommittedEarly && l.Reason != tables.ReasonLeaked) {
			return err
		}
	}
	content := ContentOf(l.Message, l.Delivery)
	return m.orInParts(ctx, content, m.letters.Add(ctx, l.LetterKey, l.Topic, content, failure), func(ctx context.Context, tx *engine.Tx) error {
		return m.letters.AddInParts(ctx, tx, l.LetterKey, l.Topic, content, failure)
	})
}

// orInParts takes the error from storing content in one statement, and may try addInParts.
func (m Messages) orInParts(ctx context.Context, content tables.Content, err error, addInParts func(context.Context, *engine.Tx) error) error {
	if err == nil || content.Size() <= tables.PartBytes {
		return err
	}
	// A server, a proxy and a driver each have their own limit on a statement, and
	// some only hang up. The error does not say whether size was the cause, so try parts.
	ctx, cancel := context.WithTimeout(ctx, dbconn.StatementLimit)
	defer cancel()
	return m.engine.InTx(ctx, addInParts)
}
