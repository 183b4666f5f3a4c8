package deadletter

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// Letter is a message that a consumer gives up on.
type Letter struct {
	// LetterKey is unique in the table. Parking it again keeps the first message.
	LetterKey []byte
	Key       oncemill.Key
	Topic     string
	Message   *message.Message
	Err       error
	Attempts  int
	// Replayed is set if the message is the replay of the letter with this LetterKey.
	Replayed bool
}

// Park stores a letter. A replay whose letter has been discarded stays discarded,
// and gives [engine.ErrNotFound].
func (t Table) Park(ctx context.Context, l Letter) error {
	reason := reasonFor(l.Key, l.Err)
	if l.Replayed {
		// The replay may have run under a better key than the letter had.
		err := engine.Found(t.engine.Write(ctx, "UPDATE "+t.name+
			" SET biz_type = ?, biz_id = ?, execute_time = ?, reason = ?, last_error = ?, attempts = attempts + ?, replaying = 0 WHERE letter_key = ?",
			[]byte(l.Key.BizType), []byte(l.Key.BizID), l.Key.ExecuteTime, []byte(reason), tables.ErrorText(l.Err), l.Attempts, l.LetterKey))
		// A handler that commits early also commits the removal of its letter.
		if err == nil || (reason != CommittedEarly && reason != Leaked) {
			return err
		}
	}
	content := Content{[]byte(l.Message.UUID), wire.EncodeMetadata(l.Message.Metadata), l.Message.Payload}
	query, args := t.upsert(l, reason, content, nil)
	_, err := t.engine.Write(ctx, query, args...)
	if err != nil && content.size() > partBytes {
		// A server, a proxy and a driver each have their own limit on a statement,
		// and some only hang up, so the error does not say whether size was the cause.
		return t.parkInParts(ctx, l, reason, content)
	}
	return err
}

// upsert returns the statement that stores a letter, or notes another failure of
// one that is there. A repeat's failure never hides that work was committed in part.
func (t Table) upsert(l Letter, reason string, c Content, splitBytes any) (string, []any) {
	cause := tables.ErrorText(l.Err)
	return "INSERT INTO " + t.name + " (letter_key, " + dialect.KeyColumns + `, topic, message_id, metadata, payload, split_bytes,
			reason, last_error, attempts) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?) ` +
			fmt.Sprintf(t.engine.Syntax().Upsert, "letter_key", fmt.Sprintf(`
				last_error = CASE WHEN %[1]s.reason = ? THEN %[1]s.last_error ELSE ? END,
				reason = CASE WHEN %[1]s.reason = ? THEN %[1]s.reason ELSE ? END,
				attempts = %[1]s.attempts + ?, replaying = 0`, t.name)),
		[]any{
			l.LetterKey, []byte(l.Key.Consumer), []byte(l.Key.BizType), []byte(l.Key.BizID), l.Key.ExecuteTime, []byte(l.Topic),
			dialect.NotNull(c.MessageID), c.Metadata, dialect.NotNull(c.Payload), splitBytes, []byte(reason), cause, l.Attempts,
			[]byte(CommittedEarly), cause, []byte(CommittedEarly), []byte(reason), l.Attempts,
		}
}
