package tables

import (
	"bytes"
	"context"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Leases is the effect_lease table. A key's row is first the lease on its outside
// effect, and then the mark that the effect is done.
type Leases struct {
	db  *database.DB
	sql struct{ find, insert, takeOver, renew, keepAnswer, finish, release string }
}

// Lease is one row.
type Lease struct {
	// Free is set if the row has expired, or its lease has run out before it was done.
	Free, Done    bool
	Holder, Fence int64
	// Fingerprint is stored when the key is marked done, or gets an answer.
	Fingerprint []byte
	// Answer is what the effect returned, while the second step has yet to commit.
	// It is nil if there is none, and empty if the effect returned nothing.
	Answer []byte
	// FirstKey is set if a merge of consumers has moved the row. It is the entry key that the row first had.
	FirstKey []byte
}

// LeaseTerms says who leases which row, and for how long.
type LeaseTerms struct {
	EntryKey []byte
	Holder   int64
	// TTL is how long the lease lasts unless it is renewed. Retention is how long
	// the row is kept after that, or after it is done.
	TTL, Retention time.Duration
	// KeepUnfinished, if it is longer, replaces Retention until the row is done.
	KeepUnfinished time.Duration
}

func (t LeaseTerms) ttlMillis() int64 { return t.TTL.Milliseconds() }
func (t LeaseTerms) keptMillis() int64 {
	return (t.TTL + max(t.Retention, t.KeepUnfinished)).Milliseconds()
}

func newLeases(db *database.DB) *Leases {
	l, render := &Leases{db: db}, renderer(db, db.Layout().Leases())
	l.sql.find = render(`
		SELECT (expires_at <= {{now}} OR (done = 0 AND held_until <= {{now}})), done = 1, holder, fence, fingerprint, first_key, answer
		FROM {{table}} WHERE entry_key = ?`)
	// A new row's fence starts at the clock, so it is above those of a row that expired
	// and was removed. The assignment changes nothing: a row that is there stays as it is.
	l.sql.insert = render(`
		INSERT INTO {{table}} (entry_key, consumer, biz_type, biz_id, execute_time, holder, fence, done, held_until, expires_at)
		VALUES (?, ?, ?, ?, ?, ?, {{millis now}}, 0, {{nowPlus}}, {{nowPlus}})
		{{onConflict "entry_key"}} expires_at = {{table}}.expires_at`)
	// An answer passes to the next holder, unless the row has expired. MySQL makes the
	// assignments in order, so answer must come before expires_at.
	l.sql.takeOver = render(`
		UPDATE {{table}} SET answer = CASE WHEN expires_at > {{now}} THEN answer END,
			holder = ?, fence = fence + 1, done = 0, held_until = {{nowPlus}}, expires_at = {{nowPlus}}
		WHERE entry_key = ? AND (expires_at <= {{now}} OR (done = 0 AND held_until <= {{now}}))`)
	l.sql.renew = render(`UPDATE {{table}} SET held_until = {{nowPlus}}, expires_at = {{nowPlus}} WHERE entry_key = ? AND holder = ? AND done = 0`)
	l.sql.keepAnswer = render(`
		UPDATE {{table}} SET answer = ?, fingerprint = ?, held_until = {{nowPlus}}, expires_at = {{nowPlus}}
		WHERE entry_key = ? AND holder = ? AND done = 0`)
	l.sql.finish = render(`UPDATE {{table}} SET done = 1, answer = NULL, fingerprint = ?, expires_at = {{nowPlus}} WHERE entry_key = ? AND holder = ?`)
	l.sql.release = render(`UPDATE {{table}} SET holder = 0, held_until = {{now}} WHERE entry_key = ? AND holder = ? AND done = 0`)
	return l
}

// NewSweeper returns a sweeper of expired rows.
func (l *Leases) NewSweeper() *Sweeper { return newSweeper(l.db, l.db.Layout().Leases()) }

// Find returns nil if the entry key has no row. A failover cannot undo a row that
// it shows as done, because a repeat is acked on the strength of that.
func (l *Leases) Find(ctx context.Context, entryKey []byte) (row *Lease, err error) {
	err = l.db.QueryConfirmed(ctx, func(scan dbconn.Scan) (bool, error) {
		row = &Lease{}
		err := scan(&row.Free, &row.Done, &row.Holder, &row.Fence, &row.Fingerprint, &row.FirstKey, &row.Answer)
		row.Answer = bytes.TrimPrefix(row.Answer, []byte(answerMark))
		return row.Done && !row.Free, err
	}, l.sql.find, entryKey)
	return row, err
}

// Add leases a key that has no row. It may lose to another holder, with no error.
func (l *Leases) Add(ctx context.Context, key oncemill.Key, t LeaseTerms) error {
	_, err := l.db.Write(ctx, l.sql.insert,
		t.EntryKey, []byte(key.Consumer), []byte(key.BizType), []byte(key.BizID), key.ExecuteTime, t.Holder, t.ttlMillis(), t.keptMillis())
	return err
}

// TakeOver leases a row that is free. It may lose to another holder, with no error.
func (l *Leases) TakeOver(ctx context.Context, t LeaseTerms) error {
	_, err := l.db.Write(ctx, l.sql.takeOver, t.Holder, t.ttlMillis(), t.keptMillis(), t.EntryKey)
	return err
}

// Renew extends a lease, or reports false if another holder has taken the row.
func (l *Leases) Renew(ctx context.Context, t LeaseTerms) (bool, error) {
	n, err := l.db.Write(ctx, l.sql.renew, t.ttlMillis(), t.keptMillis(), t.EntryKey, t.Holder)
	return n == 1, err
}

// answerMark goes before each stored answer, because drivers differ in whether they tell an empty value from NULL.
const answerMark = "="

// KeepAnswer stores what the effect returned and renews the lease, or reports false if another holder has taken the row.
func (l *Leases) KeepAnswer(ctx context.Context, t LeaseTerms, fingerprint, answer []byte) (bool, error) {
	n, err := l.db.Write(ctx, l.sql.keepAnswer, append([]byte(answerMark), answer...), fingerprint, t.ttlMillis(), t.keptMillis(), t.EntryKey, t.Holder)
	return n == 1, err
}

// FinishIn is [Leases.Finish] in a transaction. Until that ends, nobody can take the row over.
func (l *Leases) FinishIn(ctx context.Context, tx dbconn.Querier, t LeaseTerms, fingerprint []byte) (bool, error) {
	n, err := l.db.Exec(ctx, tx, l.sql.finish, fingerprint, t.Retention.Milliseconds(), t.EntryKey, t.Holder)
	return n == 1, err
}

// Finish marks the row done, or reports false if another holder has taken it.
func (l *Leases) Finish(ctx context.Context, t LeaseTerms, fingerprint []byte) (bool, error) {
	n, err := l.db.Write(ctx, l.sql.finish, fingerprint, t.Retention.Milliseconds(), t.EntryKey, t.Holder)
	return n == 1, err
}

// Release frees the row, unless it is done or another's. The row stays, and with it the fence.
func (l *Leases) Release(ctx context.Context, t LeaseTerms) error {
	_, err := l.db.Write(ctx, l.sql.release, t.EntryKey, t.Holder)
	return err
}
