package tables

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// waitingDueSQL finds the rows that may run, and leases them.
type waitingDueSQL struct {
	nextDue, firstPlaces, leased, first, page string
	lease, renew, wakeFirst, wakeEarly        unlockedUpdate
}

func renderWaitingDueSQL(db *database.DB, render func(string) string) waitingDueSQL {
	update := func(set, choose string) unlockedUpdate { return renderUnlockedUpdate(db, render, set, choose) }
	// Each subquery with ORDER BY and LIMIT 1 is one step into an index, however many rows wait.
	return waitingDueSQL{
		nextDue: render(`
			SELECT column1, {{millis now}}, COALESCE(
				(SELECT due_at FROM {{table}} {{useIndex "_due"}} WHERE consumer = asked.column1 ORDER BY due_at LIMIT 1), -1)
			FROM (...) asked`),
		firstPlaces: render(`
			SELECT column1, COALESCE(
				(SELECT place FROM {{table}} {{useIndex "_key"}} WHERE consumer = ? AND key_hash = asked.column1 ORDER BY place, id LIMIT 1), 0)
			FROM (...) asked`),
		leased: render(`SELECT id FROM {{table}} {{useIndex "_lease"}} WHERE lease_token = ? ORDER BY id`),
		first: render(`
			SELECT id, due_at FROM {{table}} {{useIndex "_key"}}
			WHERE consumer = ? AND key_hash = ? ORDER BY place, id LIMIT 1`),
		page: render(`
			SELECT key_hash, due_at FROM {{table}} {{useIndex "_key"}}
			WHERE consumer = ? AND key_hash > ? ORDER BY key_hash, place, id LIMIT ?`),
		lease: update(`lease_token = CASE WHEN lease_token > 0 THEN -lease_token ELSE ? END, due_at = {{millis now}} + ?`,
			`{{useIndex "_due"}} WHERE consumer = ? AND due_at <= {{millis now}} ORDER BY due_at LIMIT ?`),
		renew: update(`lease_token = ABS(lease_token), due_at = {{millis now}} + ?`,
			`{{useIndex "_lease"}} WHERE lease_token IN (...) LIMIT 10000`),
		wakeFirst: update(`due_at = retry_at`,
			`{{useIndex ""}} WHERE id = ? AND due_at = ? LIMIT 1`),
		wakeEarly: update(`due_at = {{millis now}}`,
			`{{useIndex "_key"}} WHERE consumer = ? AND key_hash = ? AND place = ? AND lease_token = 0 AND due_at > {{millis now}} LIMIT 10000`),
	}
}

// unlockedUpdate is an UPDATE that passes over locked rows. A row is locked for as long
// as its handler runs, and the poller must never wait for a handler.
type unlockedUpdate struct {
	sql string
	// choiceFirst is set if the statement has the arguments that choose rows before those that it stores.
	choiceFirst bool
}

// renderUnlockedUpdate takes the assignments, and what follows the table's name in a SELECT of
// the rows. That must end in a LIMIT, or MySQL merges it into the UPDATE, which waits for locks.
func renderUnlockedUpdate(db *database.DB, render func(string) string, set, choose string) unlockedUpdate {
	switch db.Syntax().Name {
	case "postgres":
		return unlockedUpdate{sql: render(`UPDATE {{table}} SET ` + set + `
			WHERE id = ANY (ARRAY(SELECT id FROM {{table}} ` + choose + ` FOR UPDATE SKIP LOCKED))`)}
	case "mysql":
		return unlockedUpdate{choiceFirst: true, sql: render(`/*M! SET STATEMENT sql_safe_updates = 0 FOR */
			UPDATE (SELECT id AS chosen_id FROM {{table}} ` + choose + ` FOR UPDATE SKIP LOCKED) chosen
			STRAIGHT_JOIN {{table}} {{useIndex ""}} ON id = chosen_id SET ` + set)}
	}
	return unlockedUpdate{sql: render(`UPDATE {{table}} SET ` + set + ` WHERE id IN (SELECT id FROM {{table}} ` + choose + `)`)}
}

func (u unlockedUpdate) run(ctx context.Context, db *database.DB, set []any, choice ...any) (int64, error) {
	if u.choiceFirst {
		return db.Write(ctx, u.sql, slices.Concat(choice, set)...)
	}
	return db.Write(ctx, u.sql, slices.Concat(set, choice)...)
}

// withValues fills the "..." of a statement with a table of n placeholders, in a column
// named column1. PostgreSQL needs their type.
func (t *Waiting) withValues(statement, postgresType string, n int) string {
	values := "VALUES " + dialect.List("(?)", n)
	switch t.db.Syntax().Name {
	case "postgres":
		values = "VALUES " + dialect.List("(?::"+postgresType+")", n)
	case "mysql":
		values = "SELECT ? AS column1" + strings.Repeat(" UNION ALL SELECT ?", n-1)
	}
	return strings.Replace(statement, "...", values, 1)
}

// NextDue returns, for each of the consumers that has rows, the time until one is due,
// from 0 up to an hour. It takes one statement.
func (t *Waiting) NextDue(ctx context.Context, consumers []string) (map[string]time.Duration, error) {
	args := make([]any, len(consumers))
	for i, name := range consumers {
		args[i] = []byte(name)
	}
	next := map[string]time.Duration{}
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var name string
		var now, dueAt int64
		err := scan(dbconn.Text(&name), &now, &dueAt)
		if dueAt >= 0 {
			next[name] = time.Duration(min(max(dueAt-now, 0), time.Hour.Milliseconds())) * time.Millisecond
		}
		return err
	}, t.withValues(t.due.nextDue, "bytea", len(args)), args...)
	return next, err
}

// KeyState is what waits under one ordering key.
type KeyState int

const (
	// KeyFree means that nothing does.
	KeyFree KeyState = iota
	// KeyEarly means that only messages that came too early do.
	KeyEarly
	// KeyHeld means that a new message of the key must wait too.
	KeyHeld
)

// KeyStates returns the state of each of a consumer's keys that is not free.
func (t *Waiting) KeyStates(ctx context.Context, consumer string, keyHashes []int64) (map[int64]KeyState, error) {
	args := []any{[]byte(consumer)}
	for _, hash := range keyHashes {
		args = append(args, hash)
	}
	states := map[int64]KeyState{}
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var hash, place int64
		err := scan(&hash, &place)
		if place == PlaceEarly {
			states[hash] = KeyEarly
		} else if place != 0 {
			states[hash] = KeyHeld
		}
		return err
	}, t.withValues(t.due.firstPlaces, "bigint", len(keyHashes)), args...)
	return states, err
}

// Lease takes up to limit of a consumer's due rows, those due longest first. They come
// due again after length, unless the lease is renewed.
//
// A lease that has run out is not taken at once. It could not be renewed while a handler had
// its row locked, so its holder may be just about to store that handler's failure. Lease
// negates its token instead, which gives the holder length again, and takes it only after that.
func (t *Waiting) Lease(ctx context.Context, consumer string, limit int, length time.Duration) (token int64, ids []int64, err error) {
	token = rand.Int64() | 1
	n, err := t.due.lease.run(ctx, t.db, []any{token, length.Milliseconds()}, []byte(consumer), limit)
	if err != nil || n == 0 {
		return 0, nil, err
	}
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		ids = append(ids, 0)
		return scan(&ids[len(ids)-1])
	}, t.due.leased, token)
	return token, ids, err
}

// Renew extends the leases with these tokens. A locked row is left out: nobody can lease it either.
func (t *Waiting) Renew(ctx context.Context, tokens []int64, length time.Duration) error {
	var args []any
	for _, token := range tokens {
		args = append(args, token, -token)
	}
	renew := t.due.renew
	renew.sql = withList(renew.sql, "?", len(args))
	_, err := renew.run(ctx, t.db, []any{length.Milliseconds()}, args...)
	return err
}

// Advance gives the first row of a key a due time if it has none, and reports whether it did.
//
// Call it after each commit that removes a row, or puts one behind another. Of two such
// commits, the later one's call sees both, so no row is left behind nothing. A crash
// can come between a commit and the call, which is what [Waiting.Stranded] is for.
func (t *Waiting) Advance(ctx context.Context, consumer string, keyHash int64) (bool, error) {
	var id, dueAt int64
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error { return scan(&id, &dueAt) },
		t.due.first, []byte(consumer), keyHash)
	if err != nil || dueAt != Never {
		return false, err
	}
	n, err := t.due.wakeFirst.run(ctx, t.db, nil, id, Never)
	return n > 0, err
}

// WakeEarly makes a key's early rows due, and reports whether there were any.
func (t *Waiting) WakeEarly(ctx context.Context, consumer string, keyHash int64) (bool, error) {
	n, err := t.due.wakeEarly.run(ctx, t.db, nil, []byte(consumer), keyHash, PlaceEarly)
	return n > 0, err
}

// Stranded reads one page of a consumer's rows, and returns the keys whose first row
// has no due time. from is 0 at first, and then the next that the last call returned,
// which is 0 again once the whole table has been read.
func (t *Waiting) Stranded(ctx context.Context, consumer string, from int64) (keyHashes []int64, next int64, err error) {
	const pageSize = 500
	rows, last := 0, from-1
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var hash, dueAt int64
		err := scan(&hash, &dueAt)
		if hash != last && dueAt == Never {
			keyHashes = append(keyHashes, hash)
		}
		rows, last = rows+1, hash
		return err
	}, t.due.page, []byte(consumer), from-1, pageSize)
	if rows == pageSize {
		next = max(last+1, 0)
	}
	return keyHashes, next, err
}
