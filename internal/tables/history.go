package tables

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// History is the oncemill_history table: what leaves no other row behind, such as a failed
// attempt or a discard.
//
// What a person does is stored in the transaction of the change, so neither exists without
// the other. A failed attempt is stored after its message, and may be left out, because
// nothing may keep a message from being stored.
//
// The pruner removes entries at the age of records. Where none runs, those who add entries
// keep the table bounded: see [historyClass].
type History struct {
	db  *database.DB
	sql struct{ add, older, surplus, remove, ofID, ofConsumer, toRename, rename string }

	attempts, actions historyLimit
	// restUntil is the Unix time before which no attempt is stored, because storing one has failed.
	restUntil atomic.Int64
}

// HistoryKind says what happened. The values are stored.
type HistoryKind string

// The kinds. The first two are a consumer's failed attempts, and the rest are what people do.
const (
	HistoryFailed       HistoryKind = "failed"
	HistoryParked       HistoryKind = "parked"
	HistoryReplayed     HistoryKind = "replayed"
	HistoryDiscarded    HistoryKind = "discarded"
	HistoryAppliedAsNew HistoryKind = "applied as new"
	HistoryRunNow       HistoryKind = "run now"
	HistoryParkedByHand HistoryKind = "parked by hand"
	HistoryErased       HistoryKind = "erased"
	HistoryPaused       HistoryKind = "paused"
	HistoryResumed      HistoryKind = "resumed"
)

// historyClass says which entries may push one out. Each class has a limit of its own, so
// the failures of an outage never displace what people did. The values are stored.
type historyClass int64

const (
	classAttempt historyClass = iota
	// classAction is for what can be done to one message or consumer again and again.
	classAction
	// classFinal has no limit. Like a record, such an entry says how a message ended:
	// without it, reconciling would take a discarded message for a lost one.
	classFinal
)

func (k HistoryKind) class() historyClass {
	switch k {
	case HistoryFailed, HistoryParked:
		return classAttempt
	case HistoryDiscarded, HistoryErased:
		return classFinal
	default:
		return classAction
	}
}

// historyLimit keeps a class to about its newest entries.
type historyLimit struct {
	class  historyClass
	newest int
	added  atomic.Int64
}

const (
	keptAttempts, keptActions = 200_000, 1_000_000
	// maxDetailBytes bounds an entry's error, actor and topic. A letter has more of its last error.
	maxDetailBytes = 1 << 10
	// A process looks at a limit with its first entry, and then with every limitEvery. It
	// removes up to five times that many, so a surplus shrinks at any rate of failures.
	limitEvery, limitRounds = 1000, 5
	// limitTime allows for counting off all the entries that stay, in their index.
	limitTime = 10 * time.Second
	// attemptRest keeps a locked or broken table from slowing every message that fails.
	attemptRest = 30 * time.Second
)

// HistoryEntry is one row. Key has only its Consumer for a pause or a resume, and no
// Consumer for an outbox row.
type HistoryEntry struct {
	Kind HistoryKind
	Key  oncemill.Key
	// Detail is the error of an attempt, or the [Ref] of the message that a person changed.
	Topic, Detail string
	// Attempts is how many the message had used after a failure.
	Attempts int

	// Time and Actor are set only in an entry that was read.
	Time  time.Time
	Actor string
}

type actorKey struct{}

// WithActor names the person on whose behalf ctx acts. The history stores that name.
func WithActor(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// thisProgram is the actor where a context names none.
var thisProgram = sync.OnceValue(func() string {
	path, _ := os.Executable()
	host, _ := os.Hostname()
	return "program " + filepath.Base(path) + " on " + host
})

func newHistory(db *database.DB) *History {
	t, render := &History{db: db}, renderer(db, db.Layout().History())
	t.attempts.class, t.attempts.newest = classAttempt, keptAttempts
	t.actions.class, t.actions.newest = classAction, keptActions
	t.sql.add = render(`
		INSERT INTO {{table}} (happened_at, kind, class, consumer, topic, biz_type, biz_id, execute_time, actor, detail, attempts)
		VALUES ({{millis now}}, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`)
	t.sql.older = render(`SELECT id FROM {{table}} WHERE happened_at < ? ORDER BY happened_at LIMIT ?`)
	// With a range on class, only the index on (class, id) gives this order. With class = ?,
	// PostgreSQL may walk the primary key through the entries of the other classes.
	t.sql.surplus = render(`
		SELECT id FROM {{table}} {{useIndex "_class"}} WHERE class BETWEEN ? AND ? ORDER BY class DESC, id DESC LIMIT ? OFFSET ?`)
	t.sql.remove = render(`{{deleteByID}} WHERE id IN (...)`)
	t.sql.toRename = render(`SELECT id FROM {{table}} {{useIndex ""}} WHERE id > ? AND consumer = ? AND biz_id <> ? ORDER BY id LIMIT ?`)
	t.sql.rename = render(`{{updateByID}} SET consumer = ? WHERE id IN (...)`)
	const read = `SELECT happened_at, kind, consumer, topic, biz_type, biz_id, execute_time, actor, detail, attempts FROM {{table}} `
	t.sql.ofID = render(read + `WHERE biz_id = ? ORDER BY id + 0 DESC LIMIT ?`) // + 0 keeps the planner off the primary key
	t.sql.ofConsumer = render(read + `WHERE biz_id = ? AND consumer = ? ORDER BY id + 0 DESC LIMIT ?`)
	return t
}

func (e *HistoryEntry) args(ctx context.Context) []any {
	var actor string
	if e.Kind.class() != classAttempt {
		if actor, _ = ctx.Value(actorKey{}).(string); actor == "" {
			actor = thisProgram()
		}
	}
	cut := func(text string) []byte { return []byte(text[:min(len(text), maxDetailBytes)]) }
	return []any{
		[]byte(e.Kind), int64(e.Kind.class()), []byte(e.Key.Consumer), cut(e.Topic), []byte(e.Key.BizType), []byte(e.Key.BizID),
		e.Key.ExecuteTime, cut(actor), cut(e.Detail), e.Attempts,
	}
}

// Add stores e, under the name from [WithActor].
func (t *History) Add(ctx context.Context, e HistoryEntry) error {
	_, err := t.db.Write(ctx, t.sql.add, e.args(ctx)...)
	return err
}

// AddIn is [History.Add] in the transaction that makes the change. Call
// [History.LimitActions] after the commit.
func (t *History) AddIn(ctx context.Context, tx dbconn.Execer, e HistoryEntry) error {
	if _, err := t.db.Exec(ctx, tx, t.sql.add, e.args(ctx)...); err != nil {
		return fmt.Errorf("add the change to %s: %w", t.db.Layout().History(), err)
	}
	return nil
}

// NoteAttempt stores a failed attempt if it can do so quickly, and otherwise logs why not.
// ctx must carry no open transaction.
func (t *History) NoteAttempt(ctx context.Context, e HistoryEntry) {
	if time.Now().Unix() < t.restUntil.Load() {
		return
	}
	limited, cancel := context.WithTimeout(ctx, sweepLimit)
	defer cancel()
	if err := t.Add(limited, e); err == nil {
		t.keepWithin(ctx, &t.attempts)
	} else if ctx.Err() == nil {
		t.restUntil.Store(time.Now().Add(attemptRest).Unix())
		t.db.Logger().WarnContext(ctx, "failed attempts are left out of traces for a while, because one could not be stored", "for", attemptRest, "error", err)
	}
}

// LimitActions is called once for each action that has been stored. ctx must carry no open transaction.
func (t *History) LimitActions(ctx context.Context) { t.keepWithin(ctx, &t.actions) }

// keepWithin removes the entries beyond a limit, when that is due. A failure is left to the next time.
func (t *History) keepWithin(ctx context.Context, limit *historyLimit) {
	if limit.added.Add(1)%limitEvery != 1 {
		return
	}
	limited, cancel := context.WithTimeout(ctx, limitTime)
	defer cancel()
	class := int64(limit.class)
	if _, err := t.remove(limited, t.sql.surplus, class, class, limitEvery*limitRounds, limit.newest); err != nil && ctx.Err() == nil {
		t.db.Logger().WarnContext(ctx, "old history was not removed, and will be tried again", "error", err)
	}
}

// Prune removes up to limit entries from before a time, and returns how many it found.
func (t *History) Prune(ctx context.Context, before time.Time, limit int) (int, error) {
	return t.remove(ctx, t.sql.older, before.UnixMilli(), limit)
}

// remove reads without locks and deletes by primary key, so it never stands in the way of a new entry.
func (t *History) remove(ctx context.Context, choose string, args ...any) (int, error) {
	ids, err := t.ids(ctx, choose, args...)
	for rest := ids; err == nil && len(rest) > 0; rest = rest[min(len(rest), limitEvery):] {
		_, err = t.db.Write(ctx, withSortedIDs(t.sql.remove, rest[:min(len(rest), limitEvery)]))
	}
	return len(ids), err
}

// Move gives some of the entries of m.From's messages, those with ids above after, to m.Into.
// It returns the last id, or 0 if none was left. Pauses stay with the name that was paused.
func (t *History) Move(ctx context.Context, m Move, after int64) (last int64, err error) {
	ids, err := t.ids(ctx, t.sql.toRename, after, []byte(m.From), []byte{}, m.Limit)
	if err != nil || len(ids) == 0 {
		return 0, err
	}
	_, err = t.db.Write(ctx, withSortedIDs(t.sql.rename, ids), []byte(m.Into))
	return ids[len(ids)-1], err
}

func (t *History) ids(ctx context.Context, query string, args ...any) (ids []int64, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		ids = append(ids, 0)
		return scan(&ids[len(ids)-1])
	}, query, args...)
	return ids, err
}

// OfID returns the latest entries of a bizId, up to limit, the latest first.
func (t *History) OfID(ctx context.Context, bizID string, limit int) ([]HistoryEntry, error) {
	return t.read(ctx, t.sql.ofID, []byte(bizID), limit)
}

// Pauses returns a consumer's latest pauses and resumes, up to limit, the latest first.
func (t *History) Pauses(ctx context.Context, consumer string, limit int) ([]HistoryEntry, error) {
	return t.read(ctx, t.sql.ofConsumer, []byte{}, []byte(consumer), limit)
}

func (t *History) read(ctx context.Context, query string, args ...any) (entries []HistoryEntry, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var e HistoryEntry
		var at int64
		err := scan(&at, dbconn.Text((*string)(&e.Kind)), dbconn.Text(&e.Key.Consumer), dbconn.Text(&e.Topic), dbconn.Text(&e.Key.BizType),
			dbconn.Text(&e.Key.BizID), &e.Key.ExecuteTime, dbconn.Text(&e.Actor), dbconn.Text(&e.Detail), &e.Attempts)
		e.Time = time.UnixMilli(at).UTC()
		entries = append(entries, e)
		return err
	}, query, args...)
	return entries, err
}
