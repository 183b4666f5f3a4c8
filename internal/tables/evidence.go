package tables

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/wire"
)

// Evidence asks a consumer's tables what they have under many keys at once, and how far
// back their silence can be trusted. Package reconcile has the order of the questions.
type Evidence struct {
	db *database.DB
	// sql is rendered when it is first needed, which in most programs is never.
	sql func() *evidenceSQL
}

type evidenceSQL struct {
	records, oldest                    []string
	waiting, dead, discarded, archived string
	leases, notePruning, pruning       string
}

func newEvidence(db *database.DB) *Evidence {
	return &Evidence{db, sync.OnceValue(func() *evidenceSQL { return renderEvidenceSQL(db) })}
}

func renderEvidenceSQL(db *database.DB) *evidenceSQL {
	sql, l := &evidenceSQL{}, db.Layout()
	for _, shard := range l.Records {
		render := renderer(db, shard.Name)
		sql.records = append(sql.records, render(`
			SELECT biz_id, execute_time FROM {{table}} {{useIndex ""}}
			WHERE biz_id IN (...) AND consumer = ? AND biz_type = ? AND execute_time BETWEEN ? AND ?`))
		// The pruner spares a record that has a letter or a waiting row, so that one shows nothing.
		sql.oldest = append(sql.oldest, render(`
			SELECT {{millis "created_at"}} AS made FROM {{table}} r {{useIndex "_created"}}
			WHERE (SELECT 1 FROM {{.DeadLetters}} d WHERE d.biz_id = r.biz_id LIMIT 1) IS NULL
			  AND (SELECT 1 FROM {{.Waiting}} w WHERE w.biz_id = r.biz_id LIMIT 1) IS NULL
			ORDER BY created_at LIMIT 1`))
	}
	const byID = `SELECT consumer, biz_type, biz_id, execute_time FROM {{table}} {{useIndex "_biz_id"}} WHERE biz_id IN (...)`
	sql.waiting = renderer(db, l.Waiting())(byID + ` AND letter_id = 0`)
	sql.dead = renderer(db, l.DeadLetters())(byID)
	sql.discarded = renderer(db, l.History())(byID + ` AND kind = ?`)
	sql.archived = renderer(db, l.Archive())(byID)
	sql.leases = renderer(db, l.Leases())(`
		SELECT consumer, biz_type, biz_id, execute_time, done = 1, expires_at <= {{now}} FROM {{table}} {{useIndex ""}}
		WHERE entry_key IN (...) AND (done = 1 OR held_until > {{now}})`)

	render := renderer(db, l.Meta())
	sql.notePruning = render(`
		INSERT INTO {{table}} (name, value) VALUES ('pruned_before', ?)
		{{onConflict "name"}} value = {{if eq dialect "sqlite"}}max{{else}}GREATEST{{end}}({{table}}.value, ?)`)
	sql.pruning = render(`
		SELECT COALESCE((SELECT value FROM {{table}} WHERE name = 'pruned_before'), 0),
		       (SELECT count(*) FROM {{table}} WHERE name = 'created_as')`)
	return sql
}

// Operations is keys with no consumer. The methods that take them, with the names of
// consumers, call found for those that one of the consumers has. They may also call it for others.
type Operations []oncemill.Key

func (ops Operations) ids() [][]byte {
	return distinct(ops, func(k oncemill.Key) string { return k.BizID })
}

// Recorded asks the records of each consumer in turn.
func (t *Evidence) Recorded(ctx context.Context, consumers []string, ops Operations, found func(oncemill.Key)) error {
	type place struct {
		shard   int
		bizType string
	}
	groups, layout := map[place]Operations{}, t.db.Layout()
	for _, op := range ops {
		p := place{layout.Shard(op.BizID), op.BizType}
		groups[p] = append(groups[p], op)
	}
	for p, group := range groups {
		first, last := group[0].ExecuteTime, group[0].ExecuteTime
		for _, op := range group {
			first, last = min(first, op.ExecuteTime), max(last, op.ExecuteTime)
		}
		for _, consumer := range consumers {
			err := lookUp(ctx, t.db, func(scan dbconn.Scan) error {
				key := oncemill.Key{BizType: p.bizType}
				err := scan(dbconn.Text(&key.BizID), &key.ExecuteTime)
				if err == nil {
					found(key)
				}
				return err
			}, t.sql().records[p.shard], group.ids(), []byte(consumer), []byte(p.bizType), first, last)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Waiting asks the waiting rows, apart from those that stand for a letter.
func (t *Evidence) Waiting(ctx context.Context, consumers []string, ops Operations, found func(oncemill.Key)) error {
	return t.byID(ctx, t.sql().waiting, consumers, ops, found)
}

// Dead asks the dead letters.
func (t *Evidence) Dead(ctx context.Context, consumers []string, ops Operations, found func(oncemill.Key)) error {
	return t.byID(ctx, t.sql().dead, consumers, ops, found)
}

// Discarded asks the history.
func (t *Evidence) Discarded(ctx context.Context, consumers []string, ops Operations, found func(oncemill.Key)) error {
	return t.byID(ctx, t.sql().discarded, consumers, ops, found, []byte(HistoryDiscarded))
}

// Archived asks the archive, if this user may read it.
func (t *Evidence) Archived(ctx context.Context, consumers []string, ops Operations, found func(oncemill.Key)) error {
	if l := t.db.Layout(); !l.MayRead(l.Archive()) {
		return nil
	}
	return t.byID(ctx, t.sql().archived, consumers, ops, found)
}

func (t *Evidence) byID(ctx context.Context, statement string, consumers []string, ops Operations, found func(oncemill.Key), args ...any) error {
	return lookUp(ctx, t.db, func(scan dbconn.Scan) error {
		var consumer string
		var key oncemill.Key
		err := scan(dbconn.Text(&consumer), dbconn.Text(&key.BizType), dbconn.Text(&key.BizID), &key.ExecuteTime)
		if err == nil && slices.Contains(consumers, consumer) {
			found(key)
		}
		return err
	}, statement, ops.ids(), args...)
}

// Leased asks the leases of each consumer in turn, for those that are done or held.
func (t *Evidence) Leased(ctx context.Context, consumers []string, ops Operations, found func(key oncemill.Key, done, expired bool)) error {
	for _, consumer := range consumers {
		err := lookUp(ctx, t.db, func(scan dbconn.Scan) error {
			var key oncemill.Key
			var done, expired bool
			err := scan(dbconn.Text(new(string)), dbconn.Text(&key.BizType), dbconn.Text(&key.BizID), &key.ExecuteTime, &done, &expired)
			if err == nil {
				found(key, done, expired)
			}
			return err
		}, t.sql().leases, distinct(ops, func(key oncemill.Key) string {
			key.Consumer = consumer
			digest := wire.Digest(key)
			return string(digest[:])
		}))
		if err != nil {
			return err
		}
	}
	return nil
}

// NotePruning must succeed before any record that was made before the given time is removed.
func (t *Evidence) NotePruning(ctx context.Context, before time.Time) error {
	_, err := t.db.Write(ctx, t.sql().notePruning, before.UnixMilli(), before.UnixMilli())
	return err
}

// Pruning returns the latest time from [Evidence.NotePruning], or zero. upgraded is set if
// the store dates from schema version 1, whose pruner notes nothing.
func (t *Evidence) Pruning(ctx context.Context) (before time.Time, upgraded bool, err error) {
	var millis, createdAs int64
	err = dbconn.QueryRow(ctx, t.db.Pool(), t.sql().pruning, nil, &millis, &createdAs)
	return timeOrNever(millis), createdAs == 0, err
}

// OldestRecord returns when a shard's oldest record was made, of those that a pruner would
// not spare. It is zero if there is none. A pruner goes oldest first, so it has removed no later one.
func (t *Evidence) OldestRecord(ctx context.Context, shard int) (made time.Time, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var millis int64
		err := scan(&millis)
		made = time.UnixMilli(millis).UTC()
		return err
	}, t.sql().oldest[shard])
	return made, err
}
