package tables

import (
	"context"
	"errors"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// DeadLetters is the dead_letter table.
type DeadLetters struct {
	// Kept lists the letters.
	Kept *KeptMessages

	db    *database.DB
	parts *parts
	sql   struct {
		add, noteFailedReplay, markReplaying string
		remove, removeUnchanged, setBizType  string
		count, backlogs                      string
	}
}

func newDeadLetters(db *database.DB) *DeadLetters {
	t, render := &DeadLetters{db: db, parts: newParts(db)}, renderer(db, db.Layout().DeadLetters())
	t.Kept = &KeptMessages{
		db: db, source: FromConsumer, scan: scanLetter, complete: t.joinParts,
		heads: renderLetterHeads(db, render),
		list: render(`
			SELECT id, letter_key, consumer, biz_type, biz_id, execute_time,
				{{firstBytes "topic"}}, {{firstBytes "message_id"}}, {{firstBytes "metadata"}}, {{firstBytes "payload"}},
				COALESCE(split_bytes, length(payload)), split_bytes IS NOT NULL, delivery,
				reason, {{firstBytes "last_error"}}, attempts, replaying = 1, {{millis "created_at"}}
			FROM {{table}} WHERE ... LIMIT ?`),
	}
	// The first two CASEs keep a repeat's failure from hiding that work was committed in part. The
	// last keeps the repeat of a mismatch from ending a replay that applies it under a key of its own.
	t.sql.add = render(`
		INSERT INTO {{table}} (letter_key, consumer, biz_type, biz_id, execute_time,
			topic, message_id, metadata, payload, delivery, split_bytes, reason, last_error, attempts)
		VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)
		{{onConflict "letter_key"}}
			last_error = CASE WHEN {{table}}.reason = ? THEN {{table}}.last_error ELSE ? END,
			reason = CASE WHEN {{table}}.reason = ? THEN {{table}}.reason ELSE ? END,
			attempts = {{table}}.attempts + ?,
			replaying = CASE WHEN 1 = ? AND {{table}}.biz_type <> ? THEN {{table}}.replaying ELSE 0 END`)
	t.sql.noteFailedReplay = render(`
		UPDATE {{table}} SET biz_type = ?, biz_id = ?, execute_time = ?,
			reason = ?, last_error = ?, attempts = attempts + ?, replaying = 0, created_at = {{now}}
		WHERE letter_key = ?`)
	t.sql.markReplaying = render(`UPDATE {{table}} SET replaying = 1 WHERE id = ?`)
	t.sql.setBizType = render(`UPDATE {{table}} SET biz_type = ? WHERE id = ?`)

	t.sql.remove = render(`DELETE FROM {{table}} WHERE letter_key = ?`)
	t.sql.removeUnchanged = render(`DELETE FROM {{table}} WHERE id = ? AND attempts = ?`)

	t.sql.count = render(`SELECT count(*) FROM {{table}}`)
	t.sql.backlogs = render(`
		SELECT consumer, count(*), {{millis now}} - {{millis "max(created_at)"}}
		FROM {{table}} GROUP BY consumer ORDER BY consumer`)
	return t
}

func scanLetter(scan dbconn.Scan, k *Kept) error {
	var parkedAt int64
	err := scan(&k.Ref.ID, &k.LetterKey, dbconn.Text(&k.Key.Consumer), dbconn.Text(&k.Key.BizType), dbconn.Text(&k.Key.BizID), &k.Key.ExecuteTime,
		dbconn.Text(&k.Topic), &k.Content.MessageID, &k.Content.Metadata, &k.Content.Payload,
		&k.PayloadBytes, &k.InParts, &k.Content.Delivery,
		dbconn.Text(&k.Reason), dbconn.Text(&k.Error), &k.Attempts, &k.Replaying, &parkedAt)
	k.Reason, k.ParkedAt = storedReason(k.Reason, k.Key.BizID, k.Error), time.UnixMilli(parkedAt).UTC()
	return err
}

// Failure is why a letter is parked, or parked again.
type Failure struct {
	// Key is the operation that the message ran under.
	Key oncemill.Key
	// Reason is one of the Reason constants.
	Reason   string
	Err      error
	Attempts int
}

// Add stores a letter. If letterKey has one already, that one keeps its message and takes the new failure.
func (t *DeadLetters) Add(ctx context.Context, tx dbconn.Execer, letterKey []byte, topic string, c Content, f Failure) error {
	_, err := t.db.Exec(ctx, tx, t.sql.add, addArgs(letterKey, topic, c, nil, f)...)
	return err
}

func addArgs(letterKey []byte, topic string, c Content, splitBytes any, f Failure) []any {
	reason, cause, committedEarly := []byte(f.Reason), ErrorText(f.Err), []byte(ReasonCommittedEarly)
	mismatch := 0
	if f.Reason == ReasonMismatch {
		mismatch = 1
	}
	return []any{
		letterKey, []byte(f.Key.Consumer), []byte(f.Key.BizType), []byte(f.Key.BizID), f.Key.ExecuteTime,
		[]byte(topic), dialect.NotNull(c.MessageID), c.Metadata, dialect.NotNull(c.Payload), dialect.NotNull(c.Delivery), splitBytes,
		reason, cause, f.Attempts,
		committedEarly, cause, committedEarly, reason,
		max(f.Attempts, 1), // or it would not show that the letter was parked again
		mismatch, []byte(f.Key.BizType),
	}
}

// NoteFailedReplay puts the failure of a replay into its letter, or returns [ErrNotFound].
// The letter's time becomes that of this failure. It also stores the key, because
// the replay may have run under a better one than the letter had.
func (t *DeadLetters) NoteFailedReplay(ctx context.Context, tx dbconn.Execer, letterKey []byte, f Failure) error {
	return found(t.db.Exec(ctx, tx, t.sql.noteFailedReplay,
		[]byte(f.Key.BizType), []byte(f.Key.BizID), f.Key.ExecuteTime, []byte(f.Reason), ErrorText(f.Err), f.Attempts, letterKey))
}

// MarkReplaying marks and locks a letter, and returns it whole, or [ErrNotFound].
func (t *DeadLetters) MarkReplaying(ctx context.Context, tx dbconn.Querier, id int64) (Kept, error) {
	if _, err := t.db.Exec(ctx, tx, t.sql.markReplaying, id); err != nil {
		return Kept{}, err
	}
	return t.Kept.readOne(ctx, tx, Filter{only: Ref{FromConsumer, id}}, Whole)
}

// SetBizType changes the key under which a letter is replayed from now on.
func (t *DeadLetters) SetBizType(ctx context.Context, tx dbconn.Execer, id int64, bizType string) error {
	_, err := t.db.Exec(ctx, tx, t.sql.setBizType, []byte(bizType), id)
	return err
}

// Find returns the [Summary] of the letter with letterKey, if there is one.
func (t *DeadLetters) Find(ctx context.Context, letterKey []byte) (letter Kept, ok bool, err error) {
	if len(letterKey) == 0 {
		return Kept{}, false, nil // an empty filter would match any letter
	}
	letter, err = t.Kept.readOne(ctx, t.db.Pool(), Filter{letterKey: string(letterKey)}, Summary)
	if errors.Is(err, ErrNotFound) {
		return letter, false, nil
	}
	return letter, err == nil, err
}

// IDOf returns the id of the letter with letterKey, or [ErrNotFound].
func (t *DeadLetters) IDOf(ctx context.Context, tx dbconn.Querier, letterKey []byte) (int64, error) {
	letter, err := t.Kept.readOne(ctx, tx, Filter{letterKey: string(letterKey)}, Summary)
	return letter.Ref.ID, err
}

// Remove deletes a letter, or returns [ErrNotFound].
func (t *DeadLetters) Remove(ctx context.Context, tx dbconn.Execer, letterKey []byte) error {
	if err := found(t.db.Exec(ctx, tx, t.sql.remove, letterKey)); err != nil {
		return err
	}
	return t.parts.remove(ctx, tx, letterKey)
}

// RemoveUnchanged deletes a letter, unless it has been parked again since it was
// read. Parking adds to its attempts, which is how that shows.
func (t *DeadLetters) RemoveUnchanged(ctx context.Context, tx dbconn.Execer, letter Kept) error {
	n, err := t.db.Exec(ctx, tx, t.sql.removeUnchanged, letter.Ref.ID, letter.Attempts)
	if err != nil || n == 0 {
		return err
	}
	return t.parts.remove(ctx, tx, letter.LetterKey)
}

// AddInParts is [DeadLetters.Add] for a letter that one statement cannot carry. The
// letter's row has no content, and its split_bytes gives the size of the payload.
func (t *DeadLetters) AddInParts(ctx context.Context, tx dbconn.Execer, letterKey []byte, topic string, c Content, f Failure) error {
	if _, err := t.db.Exec(ctx, tx, t.sql.add, addArgs(letterKey, topic, c.head(), len(c.Payload), f)...); err != nil {
		return err
	}
	return t.parts.replace(ctx, tx, letterKey, c)
}

// joinParts reads the content of a letter that is stored in parts, if d asks for
// content. It reports false if the letter was removed after its row was read.
func (t *DeadLetters) joinParts(ctx context.Context, q dbconn.Querier, k *Kept, d Detail) (present bool, err error) {
	if !k.InParts || d == Summary {
		return true, nil
	}
	whole, present, err := t.parts.join(ctx, q, k.LetterKey)
	if d != Whole { // the start of the id that the row holds is enough
		whole.MessageID, whole.Payload = k.Content.MessageID, firstBytes(whole.Payload, d.payload)
	}
	k.Content = whole
	return present, err
}

// Count returns the number of letters.
func (t *DeadLetters) Count(ctx context.Context) (n int64, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error { return scan(&n) }, t.sql.count)
	return n, err
}

// LetterBacklog is one consumer's dead letters.
type LetterBacklog struct {
	Consumer string
	Letters  int64
	// NewestAge is the time since the latest of them was parked.
	NewestAge time.Duration
}

// Backlogs returns the backlog of each consumer that has one, by name. It reads the whole table once.
func (t *DeadLetters) Backlogs(ctx context.Context) ([]LetterBacklog, error) {
	var list []LetterBacklog
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var b LetterBacklog
		var age int64
		if err := scan(dbconn.Text(&b.Consumer), &b.Letters, &age); err != nil {
			return err
		}
		b.NewestAge = time.Duration(max(age, 0)) * time.Millisecond
		list = append(list, b)
		return nil
	}, t.sql.backlogs)
	return list, err
}
