package tables

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"strconv"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/wire"
)

// Waiting is the waiting_message table. This file stores, reads and removes rows, and
// waiting_due.go decides which of them run.
//
// The rows of one consumer and ordering key run in the order (place, id). Only the
// first needs a due time. The others are due [Never], so that however many there are,
// the search for due rows does not meet them.
//
// due_at and retry_at are Unix milliseconds by the database's clock. retry_at is when
// the schedule wants the next try. due_at is when a poller should next take the row,
// which is sooner if the row was woken, and is the end of its lease while it runs.
type Waiting struct {
	db    *database.DB
	parts *parts
	sql   struct{ add, putReplay, load, reschedule, remove, removeLeased, removeOfLetter string }
	due   waitingDueSQL

	operator waitingOperatorSQL
}

// The values of the place column. A row that stands for a dead letter has that letter's
// id instead, so replays go ahead of the rest of their key, oldest first.
const (
	PlaceOrdinary int64 = 1 << 62
	// PlaceEarly is for a message that came too early. It holds nothing up, and waits for nothing.
	PlaceEarly = PlaceOrdinary + 1
)

// Never is the due time of a row that is behind another of its key.
const Never int64 = math.MaxInt64

// KeyHash returns the key_hash for an ordering key, which is never negative. Two keys
// with one hash would only wait for each other. Stored rows depend on this function.
func KeyHash(orderingKey string) int64 {
	sum := sha256.Sum256([]byte(orderingKey))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

func newWaiting(db *database.DB) *Waiting {
	t, render := &Waiting{db: db, parts: newParts(db)}, renderer(db, db.Layout().Waiting())
	t.sql.add = render(`
		INSERT INTO {{table}} (letter_key, letter_id, consumer, biz_type, biz_id, execute_time, key_hash,
			topic, message_id, metadata, payload, delivery, split_bytes, lease_token,
			place, attempts, failures, last_error, retry_at, due_at)
		VALUES (?,?,?,?,?,?,?, ?,?,?,?,?,?, 0, ?,?,?,?, {{millis now}} + ?, COALESCE(?, {{millis now}} + ?))
		{{onConflict "letter_key, letter_id, key_hash"}} place = {{table}}.place`)
	t.sql.putReplay = render(`
		INSERT INTO {{table}} (letter_key, letter_id, consumer, biz_type, biz_id, execute_time, key_hash,
			topic, message_id, metadata, payload, delivery, split_bytes, lease_token,
			place, attempts, failures, last_error, retry_at, due_at)
		VALUES (?,?,?,?,?,?,?, ?,?,?,?,?,?, 0, ?,?,?,?, {{millis now}} + ?, COALESCE(?, {{millis now}} + ?))
		{{onConflict "letter_key, letter_id, key_hash"}}
			biz_type = ?, lease_token = 0, place = {{table}}.letter_id, attempts = 0, failures = 0,
			retry_at = {{millis now}}, due_at = {{millis now}}`)
	t.sql.load = render(`
		SELECT letter_key, letter_id, consumer, biz_type, biz_id, execute_time, key_hash,
			topic, message_id, metadata, payload, delivery, split_bytes IS NOT NULL, ABS(lease_token),
			place, attempts, failures, last_error, retry_at - {{millis now}},
			(SELECT f.id FROM {{table}} f {{useIndex "_key"}}
				WHERE f.consumer = w.consumer AND f.key_hash = w.key_hash ORDER BY f.place, f.id LIMIT 1)
		FROM {{table}} w WHERE id = ?`)
	t.sql.reschedule = render(`
		{{updateByID}} SET lease_token = 0,
			place = ?, attempts = ?, failures = ?, last_error = ?,
			retry_at = {{millis now}} + ?, due_at = COALESCE(?, {{millis now}} + ?)
		WHERE id = ? AND ABS(lease_token) = ?`)
	t.sql.remove = render(`{{deleteByID}} WHERE id = ?`)
	t.sql.removeLeased = render(`{{deleteByID}} WHERE id = ? AND ABS(lease_token) = ?`)
	t.sql.removeOfLetter = render(`DELETE FROM {{table}} WHERE letter_key = ? AND letter_id = ?`)
	t.due = renderWaitingDueSQL(db, render)
	t.operator = renderWaitingOperatorSQL(db, render)
	return t
}

// WaitingRow is one waiting message.
type WaitingRow struct {
	// LetterKey is shared by the message's repeats, as it is for a dead letter. They share a
	// row only under one KeyHash, because each ordering key must wait for its own copy.
	LetterKey []byte
	// LetterID is set in a row that has no content, and stands for that dead letter. The
	// row is a replay while the letter is marked as replaying. Otherwise it holds the key.
	LetterID int64
	Key      oncemill.Key
	KeyHash  int64
	Topic    string
	Content  Content
	Retry    Retry

	// The rest is set only by [Waiting.Load].
	ID int64
	// Token is that of the row's lease, or 0.
	Token   int64
	InParts bool
	// FirstID is the first row of the key, which may be this one.
	FirstID int64
}

// Retry says how a waiting message has fared, and when it is tried next.
type Retry struct {
	// Pause is the time until the next try. In a loaded row it is negative once that has passed.
	Pause time.Duration
	// Behind is written, never read. The row then has no due time until [Waiting.Advance] gives it one.
	Behind bool
	// Early is set if the message last failed because it came too early.
	Early bool
	// Failures counts every failed try, and Attempts those that were the message's own fault.
	Attempts, Failures int
	// Error is the last failure, or empty.
	Error string
}

// args gives the values from place to due_at.
func (r Retry) args(letterID int64) []any {
	place := PlaceOrdinary
	if r.Early {
		place = PlaceEarly
	} else if letterID != 0 {
		place = letterID
	}
	var fixedDue any
	if r.Behind {
		fixedDue = Never
	}
	pause := r.Pause.Milliseconds()
	return []any{place, r.Attempts, r.Failures, firstBytes([]byte(r.Error), maxErrorBytes), pause, fixedDue, pause}
}

func (w *WaitingRow) addArgs(c Content, splitBytes any) []any {
	return append([]any{
		w.LetterKey, w.LetterID, []byte(w.Key.Consumer), []byte(w.Key.BizType), []byte(w.Key.BizID), w.Key.ExecuteTime, w.KeyHash,
		[]byte(w.Topic), dialect.NotNull(c.MessageID), dialect.NotNull(c.Metadata), dialect.NotNull(c.Payload), dialect.NotNull(c.Delivery), splitBytes,
	}, w.Retry.args(w.LetterID)...)
}

// partsKey differs from the letter key, because a letter may have parts of the same message.
func (w *WaitingRow) partsKey() []byte {
	return wire.Sum([]byte("waiting"), w.LetterKey, strconv.AppendInt(nil, w.KeyHash, 10))
}

// Add stores a row. If the message is waiting under that ordering key already, its row stays as it is.
func (t *Waiting) Add(ctx context.Context, w WaitingRow) error {
	_, err := t.db.Write(ctx, t.sql.add, w.addArgs(w.Content, nil)...)
	return err
}

// AddInParts is [Waiting.Add] for a row that one statement cannot carry.
func (t *Waiting) AddInParts(ctx context.Context, tx dbconn.Execer, w WaitingRow) error {
	if _, err := t.db.Exec(ctx, tx, t.sql.add, w.addArgs(w.Content.head(), len(w.Content.Payload))...); err != nil {
		return err
	}
	return t.parts.replace(ctx, tx, w.partsKey(), w.Content)
}

// AddHold is [Waiting.Add] in a transaction, for a row that stands for a letter.
func (t *Waiting) AddHold(ctx context.Context, tx dbconn.Execer, w WaitingRow) error {
	_, err := t.db.Exec(ctx, tx, t.sql.add, w.addArgs(Content{}, nil)...)
	return err
}

// PutReplay stores a letter's row, due now. If the letter has one already, it starts
// afresh, and its lease ends, so that whoever had it can no longer remove it.
func (t *Waiting) PutReplay(ctx context.Context, tx dbconn.Execer, w WaitingRow) error {
	_, err := t.db.Exec(ctx, tx, t.sql.putReplay, append(w.addArgs(Content{}, nil), []byte(w.Key.BizType))...)
	return err
}

// Load returns a row whole, or [ErrNotFound]. q is a transaction, or nil for the pool.
func (t *Waiting) Load(ctx context.Context, q dbconn.Querier, id int64) (WaitingRow, error) {
	if q == nil {
		q = t.db.Pool()
	}
	ctx = dbconn.ExpectReply(ctx, largeMessageBytes)
	w, c := WaitingRow{}, Content{}
	err := t.db.Query(ctx, q, func(scan dbconn.Scan) error {
		var place, pause int64
		err := scan(&w.LetterKey, &w.LetterID, dbconn.Text(&w.Key.Consumer), dbconn.Text(&w.Key.BizType), dbconn.Text(&w.Key.BizID), &w.Key.ExecuteTime, &w.KeyHash,
			dbconn.Text(&w.Topic), &c.MessageID, &c.Metadata, &c.Payload, &c.Delivery, &w.InParts, &w.Token,
			&place, &w.Retry.Attempts, &w.Retry.Failures, dbconn.Text(&w.Retry.Error), &pause, &w.FirstID)
		w.ID, w.Content, w.Retry.Early, w.Retry.Pause = id, c, place == PlaceEarly, time.Duration(pause)*time.Millisecond
		return err
	}, t.sql.load, id)
	if err = found(w.ID, err); err != nil || !w.InParts {
		return w, err
	}
	var present bool
	if w.Content, present, err = t.parts.join(ctx, q, w.partsKey()); err == nil && !present {
		err = ErrNotFound // it was removed between the two reads
	}
	return w, err
}

// Reschedule ends the lease that w was loaded with, and stores r. It does nothing if
// that lease has ended already.
func (t *Waiting) Reschedule(ctx context.Context, w WaitingRow, r Retry) error {
	_, err := t.db.Write(ctx, t.sql.reschedule, append(r.args(w.LetterID), w.ID, w.Token)...)
	return err
}

// Remove deletes a loaded row whoever has its lease, or returns [ErrNotFound].
// [Waiting.Advance] must follow the commit.
func (t *Waiting) Remove(ctx context.Context, tx dbconn.Execer, w WaitingRow) error {
	return t.remove(ctx, tx, w, t.sql.remove, w.ID)
}

// RemoveLeased is [Waiting.Remove], but also gives [ErrNotFound] if the lease that w was loaded with has ended.
func (t *Waiting) RemoveLeased(ctx context.Context, tx dbconn.Execer, w WaitingRow) error {
	return t.remove(ctx, tx, w, t.sql.removeLeased, w.ID, w.Token)
}

func (t *Waiting) remove(ctx context.Context, tx dbconn.Execer, w WaitingRow, statement string, args ...any) error {
	if err := found(t.db.Exec(ctx, tx, statement, args...)); err != nil || !w.InParts {
		return err
	}
	return t.parts.remove(ctx, tx, w.partsKey())
}

// RemoveOfLetter deletes the rows, if any, that stand for a letter. [Waiting.Advance] must follow the commit.
func (t *Waiting) RemoveOfLetter(ctx context.Context, tx dbconn.Execer, letter Kept) error {
	_, err := t.db.Exec(ctx, tx, t.sql.removeOfLetter, letter.LetterKey, letter.Ref.ID)
	return err
}

// WaitingSeenWithin is the longest that a process may go on believing that a consumer has no
// waiting row, after another process has stored one. It is three rounds of the guard's poller.
const WaitingSeenWithin = 3 * time.Second
