package tables

import (
	"context"
	"errors"
	"slices"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/wire"
)

// Holdings is what is stored under a consumer's name, in four kinds of table. This file
// counts it, and moves it to another name. Package consumers has the order of the steps.
//
// Waiting rows and letters keep their letter_key, although it is a digest of the first
// name. It only makes repeats share a row, and the record stops a repeat either way.
type Holdings struct {
	db     *database.DB
	shards []shardMoveSQL
	sql    struct {
		writers, recordRow                                       string
		anyWaiting, countWaiting, chooseWaiting, moveWaiting     string
		anyLetter, countLetters, chooseLetters, moveLetters      string
		anyLease, countLeases, leasePage, lockLease, removeLease string
		copyLease, passOnDone, passOnAnswer                      string
	}
}

type shardMoveSQL struct{ anyRow, count, choose, copy, remove, adopt string }

func newHoldings(db *database.DB) *Holdings {
	h, layout := &Holdings{db: db}, db.Layout()
	for _, shard := range layout.Records {
		h.shards = append(h.shards, renderShardMoveSQL(renderer(db, shard.Name)))
	}
	const anyRow, count = `SELECT 1 FROM {{table}} WHERE consumer = ? LIMIT 1`, `SELECT count(*) FROM {{table}} WHERE consumer = ?`

	render := renderer(db, layout.Waiting())
	h.sql.recordRow = render(`(?,?,?,?,?,?,?,?,?,?,{{fromMillis}})`)
	h.sql.writers = render(`
		SELECT DISTINCT virtualtransaction FROM pg_locks
		WHERE mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND relation IN (...)`)
	h.sql.anyWaiting, h.sql.countWaiting = render(anyRow), render(count)
	h.sql.chooseWaiting = render(`SELECT id FROM {{table}} {{useIndex "_due"}} WHERE consumer = ? ORDER BY due_at LIMIT ?`)
	// A row's lease ends, so that a process under the old name can no longer change it.
	// MySQL makes the assignments in order, so due_at must come before lease_token.
	h.sql.moveWaiting = render(`
		{{updateByID}} SET consumer = ?, due_at = CASE WHEN lease_token = 0 THEN due_at ELSE retry_at END, lease_token = 0
		WHERE id IN (...)`)

	render = renderer(db, layout.DeadLetters())
	h.sql.anyLetter, h.sql.countLetters = render(anyRow), render(count)
	h.sql.chooseLetters = render(`SELECT id, biz_type, biz_id, execute_time FROM {{table}} WHERE id > ? AND consumer = ? ORDER BY id LIMIT ?`)
	// A replay that went through the broker is addressed to the old name, and will be skipped.
	h.sql.moveLetters = render(`
		{{updateByID}} SET consumer = ?, replaying = CASE
			WHEN EXISTS (SELECT 1 FROM {{.Waiting}} w WHERE w.letter_key = {{table}}.letter_key AND w.letter_id = {{table}}.id)
			THEN replaying ELSE 0 END
		WHERE id IN (...)`)

	render = renderer(db, layout.Leases())
	h.sql.anyLease, h.sql.countLeases = render(anyRow), render(count)
	h.sql.leasePage = render(`SELECT entry_key, consumer, biz_type, biz_id, execute_time FROM {{table}} WHERE entry_key > ? ORDER BY entry_key LIMIT ?`)
	h.sql.lockLease = render(`
		SELECT done = 1, held_until > {{now}}, expires_at <= {{now}}, fence, fingerprint, answer, COALESCE(first_key, entry_key), {{millis "expires_at"}}
		FROM {{table}} WHERE entry_key = ? {{if ne dialect "sqlite"}} FOR UPDATE {{end}}`)
	h.sql.copyLease = render(`
		INSERT INTO {{table}} (entry_key, consumer, biz_type, biz_id, execute_time, holder, fence, done, fingerprint, first_key, held_until, expires_at)
		VALUES (?, ?, ?, ?, ?, 0, ?, 0, NULL, ?, {{now}}, {{fromMillis}})
		{{onConflict "entry_key"}} expires_at = {{table}}.expires_at`)
	h.sql.passOnDone = render(`
		UPDATE {{table}} SET done = 1, answer = NULL, fingerprint = ?, expires_at = {{fromMillis}}
		WHERE entry_key = ? AND (done = 0 OR expires_at <= {{now}})`)
	h.sql.passOnAnswer = render(`UPDATE {{table}} SET answer = ?, fingerprint = ? WHERE entry_key = ? AND done = 0 AND answer IS NULL`)
	h.sql.removeLease = render(`{{deleteByEntryKey}} WHERE entry_key = ?`)
	return h
}

// On MySQL, choose and adopt are locking reads, which wait for any open transaction that has
// claimed a key in their range. PostgreSQL's would not, so it has [Holdings.RecordWriters].
func renderShardMoveSQL(render func(string) string) shardMoveSQL {
	return shardMoveSQL{
		anyRow: render(`SELECT 1 FROM {{table}} WHERE consumer = ? ORDER BY consumer, biz_type LIMIT 1`),
		count:  render(`SELECT count(*) FROM {{table}} WHERE consumer = ?`),
		choose: render(`
			SELECT biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, {{millis "created_at"}}
			FROM {{table}} {{useIndex ""}} WHERE consumer = ?
			{{if eq dialect "mysql"}}
				AND (biz_type > ? OR (biz_type = ? AND (biz_id > ? OR (biz_id = ? AND execute_time > ?))))
			{{else}}
				AND (biz_type, biz_id, execute_time) > (?,?,?)
			{{end}}
			ORDER BY consumer, biz_type, biz_id, execute_time LIMIT ? {{if eq dialect "mysql"}} FOR UPDATE {{end}}`),
		copy: render(`
			INSERT INTO {{table}} (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
			VALUES ...
			{{onConflict "consumer, biz_type, biz_id, execute_time"}} token = {{table}}.token`),
		remove: render(`{{deleteByEntryKey}} WHERE consumer = ? AND biz_type = ? AND execute_time = ? AND biz_id IN (...)`),
		adopt: render(`
			INSERT {{if eq dialect "mysql"}} IGNORE {{end}}
			INTO {{table}} (consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at)
			SELECT ?{{if eq dialect "postgres"}}::bytea{{end}}, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at
			FROM {{table}} source WHERE consumer = ? AND biz_type = ? AND biz_id = ? AND execute_time = ?
			{{if eq dialect "mysql"}} LOCK IN SHARE MODE {{else}} ON CONFLICT (consumer, biz_type, biz_id, execute_time) DO NOTHING {{end}}`),
	}
}

// HoldingCounts is how many rows of each kind a consumer has, or a merge has moved.
type HoldingCounts struct {
	Records int64 `json:"records"`
	Waiting int64 `json:"waiting"`
	Letters int64 `json:"deadLetters"`
	Leases  int64 `json:"leases"`
}

// Total adds the kinds up.
func (c HoldingCounts) Total() int64 { return c.Records + c.Waiting + c.Letters + c.Leases }

// addTo adds the number that a statement selects, if it selects one, to *sum.
func (h *Holdings) addTo(ctx context.Context, sum *int64, statement, consumer string) error {
	return h.db.Query(ctx, h.db.Pool(), func(scan dbconn.Scan) error {
		var n int64
		err := scan(&n)
		*sum += n
		return err
	}, statement, []byte(consumer))
}

// Count counts exactly. It reads the consumer's records, and all letters and leases.
func (h *Holdings) Count(ctx context.Context, consumer string) (c HoldingCounts, err error) {
	for _, shard := range h.shards {
		if err := h.addTo(ctx, &c.Records, shard.count, consumer); err != nil {
			return c, err
		}
	}
	err = errors.Join(h.addTo(ctx, &c.Waiting, h.sql.countWaiting, consumer),
		h.addTo(ctx, &c.Letters, h.sql.countLetters, consumer), h.addTo(ctx, &c.Leases, h.sql.countLeases, consumer))
	return c, err
}

// Any reports whether a consumer has a waiting row, a letter, or else a lease if leased
// is set and a record if not. A guard has rights on only one of those two tables.
func (h *Holdings) Any(ctx context.Context, consumer string, leased bool) (bool, error) {
	var statements []string
	if !leased {
		for _, shard := range h.shards {
			statements = append(statements, shard.anyRow)
		}
	} else if l := h.db.Layout(); l.MayRead(l.Leases()) { // a guard whose leases are in Redis needs no such right
		statements = append(statements, h.sql.anyLease)
	}
	var found int64
	for _, statement := range append(statements, h.sql.anyWaiting, h.sql.anyLetter) {
		if err := h.addTo(ctx, &found, statement, consumer); err != nil || found > 0 {
			return found > 0, err
		}
	}
	return false, nil
}

// RecordWriters names the open transactions that have written to a record table. It is
// empty except on PostgreSQL, because elsewhere moving a record waits for its claim.
func (h *Holdings) RecordWriters(ctx context.Context) (transactions []string, err error) {
	if h.db.Syntax().Name != "postgres" {
		return nil, nil
	}
	var names []any
	for _, shard := range h.db.Layout().Records {
		names = append(names, []byte(shard.Name))
	}
	err = h.db.Query(ctx, h.db.Pool(), func(scan dbconn.Scan) error {
		transactions = append(transactions, "")
		return scan(&transactions[len(transactions)-1])
	}, withList(h.sql.writers, "convert_from(?, 'UTF8')::regclass::oid", len(names)), names...)
	return transactions, err
}

// Move is two consumers' names, and the most rows that one step takes from the first to the second.
type Move struct {
	From, Into string
	Limit      int
}

// MoveWaiting moves some waiting rows, and returns how many. They keep their places, so
// where both consumers have rows of one key, the rows run in the order in which they were stored.
func (h *Holdings) MoveWaiting(ctx context.Context, tx dbconn.Querier, m Move) (int, error) {
	var ids []any
	err := h.db.Query(ctx, tx, func(scan dbconn.Scan) error {
		var id int64
		err := scan(&id)
		ids = append(ids, id)
		return err
	}, h.sql.chooseWaiting, []byte(m.From), m.Limit)
	if err != nil {
		return 0, err
	}
	return len(ids), h.rename(ctx, tx, h.sql.moveWaiting, m.Into, ids)
}

// MoveLetters moves some of the letters with ids above after. It returns how many, and the last id.
func (h *Holdings) MoveLetters(ctx context.Context, tx dbconn.Querier, m Move, after int64) (n int, last int64, err error) {
	var ids []any
	var keys []oncemill.Key
	err = h.db.Query(ctx, tx, func(scan dbconn.Scan) error {
		key := oncemill.Key{Consumer: m.Into}
		err := scan(&last, dbconn.Text(&key.BizType), dbconn.Text(&key.BizID), &key.ExecuteTime)
		ids, keys = append(ids, last), append(keys, key)
		return err
	}, h.sql.chooseLetters, after, []byte(m.From), m.Limit)
	if err != nil {
		return 0, 0, err
	}
	// The pruner spares a record only while a letter has its name, so the two change names together.
	for _, key := range keys {
		statement, args := h.adoptRecord(m.From, key)
		if _, err := h.db.Exec(ctx, tx, statement, args...); err != nil {
			return 0, 0, err
		}
	}
	return len(ids), last, h.rename(ctx, tx, h.sql.moveLetters, m.Into, ids)
}

func (h *Holdings) rename(ctx context.Context, tx dbconn.Execer, statement, into string, ids []any) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := h.db.Exec(ctx, tx, withList(statement, "?", len(ids)), append([]any{[]byte(into)}, ids...)...)
	return err
}

// AdoptRecord gives key a copy of the record, if any, that the same operation has under
// the name from. A record that key has already stays as it is.
func (h *Holdings) AdoptRecord(ctx context.Context, from string, key oncemill.Key) error {
	statement, args := h.adoptRecord(from, key)
	_, err := h.db.Write(ctx, statement, args...)
	return err
}

func (h *Holdings) adoptRecord(from string, key oncemill.Key) (statement string, args []any) {
	return h.shards[h.db.Layout().Shard(key.BizID)].adopt,
		[]any{[]byte(key.Consumer), []byte(from), []byte(key.BizType), []byte(key.BizID), key.ExecuteTime}
}

// MoveRecords moves some of a shard's records whose keys follow after, which is zero at
// first. It returns how many, and the last key. Where both names have a key, m.Into's record stays.
func (h *Holdings) MoveRecords(ctx context.Context, tx dbconn.Querier, m Move, shard int, after oncemill.Key) (n int, last oncemill.Key, err error) {
	from, bizType, bizID := []byte(m.From), []byte(after.BizType), []byte(after.BizID)
	args := []any{from, bizType, bizID}
	if h.db.Syntax().Name == "mysql" {
		args = []any{from, bizType, bizType, bizID, bizID}
	}
	var copies []any
	// Keys that differ only in their id are removed by one statement.
	ids := map[oncemill.Key][]any{}
	err = h.db.Query(ctx, tx, func(scan dbconn.Scan) error {
		s := StoredRecord{Record: Record{Key: oncemill.Key{Consumer: m.Into}}}
		err := scan(dbconn.Text(&s.Key.BizType), dbconn.Text(&s.Key.BizID), &s.Key.ExecuteTime,
			dbconn.Text(&s.MessageID), dbconn.Text(&s.Topic), dbconn.Text(&s.Partition), &s.Offset, &s.Fingerprint, &s.Token, &s.CreatedAt)
		rest := oncemill.Key{BizType: s.Key.BizType, ExecuteTime: s.Key.ExecuteTime}
		copies, ids[rest] = append(s.appendValues(copies, s.Token), s.CreatedAt), append(ids[rest], []byte(s.Key.BizID))
		n, last = n+1, s.Key
		return err
	}, h.shards[shard].choose, append(args, after.ExecuteTime, m.Limit)...)
	if err != nil || n == 0 {
		return 0, last, err
	}
	if _, err := h.db.Exec(ctx, tx, withList(h.shards[shard].copy, h.sql.recordRow, n), copies...); err != nil {
		return 0, last, err
	}
	for rest, list := range ids {
		remove := withList(h.shards[shard].remove, "?", len(list))
		if _, err := h.db.Exec(ctx, tx, remove, slices.Concat([]any{from, []byte(rest.BizType), rest.ExecuteTime}, list)...); err != nil {
			return 0, last, err
		}
	}
	return n, last, nil
}

// LeasePage reads m.Limit leases of any consumer whose entry keys follow after, which is empty
// at first. It returns the keys of those that are m.From's, and the next after, or nil at the end.
func (h *Holdings) LeasePage(ctx context.Context, m Move, after []byte) (keys []oncemill.Key, next []byte, err error) {
	err = h.db.Query(ctx, h.db.Pool(), func(scan dbconn.Scan) error {
		var key oncemill.Key
		err := scan(&next, dbconn.Text(&key.Consumer), dbconn.Text(&key.BizType), dbconn.Text(&key.BizID), &key.ExecuteTime)
		if key.Consumer == m.From {
			keys = append(keys, key)
		}
		return err
	}, h.sql.leasePage, append([]byte{}, after...), m.Limit)
	return keys, next, err
}

// MoveLease moves the lease of key, if it has one, to the name into. It changes nothing,
// and reports held, while a handler is running under that lease.
//
// A key that is done under either name is done afterwards. One that is not yet done keeps its
// first entry key in first_key, from which the provider's idempotency key goes on being derived.
// It also keeps its effect's answer.
func (h *Holdings) MoveLease(ctx context.Context, tx dbconn.Querier, key oncemill.Key, into string) (held bool, err error) {
	var found, done, expired bool
	var fence, expiresAt int64
	var fingerprint, answer, firstKey []byte
	source := wire.Digest(key)
	key.Consumer = into
	target := wire.Digest(key)
	err = h.db.Query(ctx, tx, func(scan dbconn.Scan) error {
		found = true
		return scan(&done, &held, &expired, &fence, &fingerprint, &answer, &firstKey, &expiresAt)
	}, h.sql.lockLease, source[:])
	if held = held && !done; err != nil || !found || held {
		return held, err
	}
	if !expired {
		_, err = h.db.Exec(ctx, tx, h.sql.copyLease,
			target[:], []byte(into), []byte(key.BizType), []byte(key.BizID), key.ExecuteTime, fence, firstKey, expiresAt)
	}
	if err == nil && !expired && done {
		_, err = h.db.Exec(ctx, tx, h.sql.passOnDone, dialect.NotNull(fingerprint), expiresAt, target[:])
	}
	if err == nil && !expired && len(answer) > 0 {
		_, err = h.db.Exec(ctx, tx, h.sql.passOnAnswer, answer, fingerprint, target[:])
	}
	if err == nil {
		_, err = h.db.Exec(ctx, tx, h.sql.removeLease, source[:])
	}
	return false, err
}
