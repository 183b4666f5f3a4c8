package tables

import (
	"context"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Eraser has the statements that remove a message's content from the sent log, the dead letters
// and the history. People erase seldom, so each is rendered when it is run.
type Eraser struct{ db *database.DB }

// ErasedError takes the place of an error, which may quote the payload.
const ErasedError = "(erased)"

// LoggedWithIDs calls each for the log's rows whose biz_id column is one of ids.
func (e Eraser) LoggedWithIDs(ctx context.Context, ids []string, each func(*LoggedRow)) error {
	return lookUp(ctx, e.db, eachLogged(each),
		renderer(e.db, e.db.Layout().Sent())(selectLogged+`FROM {{table}} {{useIndex "_biz_id"}} WHERE biz_id IN (...)`), distinct(ids, itself))
}

// LoggedAfter returns up to limit rows of the log with ids above after, in order. If
// unnamed is set, they are only those whose biz_id column is empty.
func (e Eraser) LoggedAfter(ctx context.Context, after int64, unnamed bool, limit int) (rows []*LoggedRow, err error) {
	where, args := `WHERE id > ?`, []any{after, limit}
	if unnamed {
		where, args = `WHERE biz_id = ? AND id > ?`, []any{[]byte{}, after, limit}
	}
	err = e.db.Query(ctx, e.db.Pool(), eachLogged(func(l *LoggedRow) { rows = append(rows, l) }),
		renderer(e.db, e.db.Layout().Sent())(selectLogged+`FROM {{table}} `+where+` ORDER BY id LIMIT ?`), args...)
	return rows, err
}

// Logged leaves a row of the log with no payload, and the given metadata. Its size_bytes
// stays, because the log's total has counted that.
func (e Eraser) Logged(ctx context.Context, tx dbconn.Execer, id int64, metadata []byte) error {
	_, err := e.db.Exec(ctx, tx, renderer(e.db, e.db.Layout().Sent())(`{{updateByID}} SET payload = ?, metadata = ?, content = ? WHERE id = ?`),
		[]byte{}, metadata, int64(SentErased), id)
	return err
}

// Letter does the same to a dead letter, and removes its parts and its errors. A replay that
// has not begun is called off.
func (e Eraser) Letter(ctx context.Context, tx dbconn.Execer, letter Kept, metadata []byte) error {
	// The reason of a letter from schema version 1 is in its error, and must be kept.
	_, err := e.db.Exec(ctx, tx, renderer(e.db, e.db.Layout().DeadLetters())(`
		{{updateByID}} SET payload = ?, metadata = ?, delivery = ?, split_bytes = NULL, last_error = ?, replaying = 0,
			reason = CASE WHEN reason = ? THEN reason ELSE ? END
		WHERE id = ?`),
		[]byte{}, metadata, dialect.NotNull(letter.Content.Delivery), []byte(ErasedError), []byte(ReasonCommittedEarly), []byte(letter.Reason), letter.Ref.ID)
	if err == nil {
		err = newParts(e.db).remove(ctx, tx, letter.LetterKey)
	}
	if err == nil {
		_, err = e.db.Exec(ctx, tx, renderer(e.db, e.db.Layout().Waiting())(`UPDATE {{table}} SET last_error = ? WHERE letter_key = ? AND letter_id = ?`),
			[]byte{}, letter.LetterKey, letter.Ref.ID)
	}
	return err
}

const withErrors = `biz_id = ? AND kind IN (?, ?) AND detail <> ?`

func withErrorsArgs(bizID string) []any {
	return []any{[]byte(bizID), []byte(HistoryFailed), []byte(HistoryParked), []byte(ErasedError)}
}

// CountErrors counts the errors that the history has for an id.
func (e Eraser) CountErrors(ctx context.Context, bizID string) (int64, error) {
	return e.count(ctx, e.db.Layout().History(), withErrors, withErrorsArgs(bizID)...)
}

// Errors removes the text of those errors.
func (e Eraser) Errors(ctx context.Context, tx dbconn.Execer, bizID string) error {
	_, err := e.db.Exec(ctx, tx, renderer(e.db, e.db.Layout().History())(`UPDATE {{table}} SET detail = ? WHERE `+withErrors),
		append([]any{[]byte(ErasedError)}, withErrorsArgs(bizID)...)...)
	return err
}

// CountLive counts the outbox rows and the waiting messages that have one of ids or, if there are none, the ordering key.
func (e Eraser) CountLive(ctx context.Context, ids []string, orderingKey string) (unsent, waiting int64, err error) {
	inOutbox, inWaiting := `msg_key = ?`, `letter_id = 0 AND key_hash = ?`
	outboxArgs, waitingArgs := []any{[]byte(orderingKey)}, []any{KeyHash(orderingKey)}
	if len(ids) > 0 {
		inOutbox, outboxArgs = withList(`biz_id IN (...)`, "?", len(ids)), appendAsBytes(nil, ids)
		inWaiting, waitingArgs = `letter_id = 0 AND `+inOutbox, outboxArgs
	}
	if unsent, err = e.count(ctx, e.db.Layout().Outbox(), inOutbox, outboxArgs...); err != nil {
		return 0, 0, err
	}
	waiting, err = e.count(ctx, e.db.Layout().Waiting(), inWaiting, waitingArgs...)
	return unsent, waiting, err
}

func (e Eraser) count(ctx context.Context, table, where string, args ...any) (n int64, err error) {
	err = e.db.Query(ctx, e.db.Pool(), func(scan dbconn.Scan) error { return scan(&n) }, `SELECT count(*) FROM `+table+` WHERE `+where, args...)
	return n, err
}
