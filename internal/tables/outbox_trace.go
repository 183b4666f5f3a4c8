package tables

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// ParentOf is the value in the parent column of each message that key's handler wrote. A
// handler may give an output any id, so nothing else leads from one to the other.
//
// It is a column and not a header, so messages and their fingerprints do not change. It is
// NULL in any other message, which keeps those out of the index on PostgreSQL and SQLite.
// Stored rows depend on this function.
func ParentOf(key oncemill.Key) int64 {
	digest := wire.Digest(key)
	return int64(binary.BigEndian.Uint64(digest[:])>>1) | 1
}

// OutboxTrace is what a trace shows of a row in the outbox or the sent log.
type OutboxTrace struct {
	ID int64
	// Key has no Consumer.
	Key oncemill.Key
	// State is "pending", "delayed", "held", "parked" or "sent".
	State                                        string
	MessageID, Topic, OrderingKey, Broker, Error string
	// Parent is from [ParentOf], or 0.
	Parent, Attempts int64
	// Replay is set if the row carries a dead letter back to one consumer.
	Replay bool
	// The times are in UTC. DueAt is for a row in the outbox, and SentAt for one in the log.
	CreatedAt, DueAt, SentAt time.Time
}

// tracedOutboxRows is followed by an index hint and a condition.
const tracedOutboxRows = `
	SELECT id, biz_type, biz_id, message_id, topic, msg_key, substr(metadata, 1, 65536), COALESCE(parent, 0), {{millis "created_at"}},
	       CASE WHEN state = {{parked}} THEN 'parked'
	            WHEN state = {{held}} THEN 'held'
	            WHEN is_delayed = 1 AND lease_token = 0 AND last_error IS NULL AND due_at > {{now}} THEN 'delayed'
	            ELSE 'pending' END,
	       substr(topic, 1, 0), attempts, substr(last_error, 1, 8192), {{millis "due_at"}}, 0
	FROM {{table}} `

// OutboxWindow is how many of the newest rows a quick trace reads, where no index has the id.
const OutboxWindow = 100_000

// Trace returns up to limit rows that have one of the bizIDs, by id.
//
// On MySQL the timer index holds every row. Elsewhere an index on the id would slow the
// relay, so the table is scanned. A quick trace of a large outbox scans only its newest
// rows, and reports that as partial. Of the older ones it still finds those that an index
// reaches: timers, parked rows, and rows whose ordering key is their id, as by default.
func (t *Outbox) Trace(ctx context.Context, bizIDs []string, limit int, quick bool) (rows []OutboxTrace, partial bool, err error) {
	ids := appendAsBytes(nil, bizIDs)
	read := func(condition string, args ...any) {
		if err != nil {
			return
		}
		// With ORDER BY id, the planner might walk the primary key.
		statement := withList(t.render(tracedOutboxRows+condition+` AND biz_id IN (...) ORDER BY id + 0 LIMIT ?`), "?", len(ids))
		var found []OutboxTrace
		found, err = readOutboxTrace(ctx, t.db, statement, slices.Concat(args, ids, []any{limit})...)
		rows = append(rows, found...)
	}
	if t.db.Syntax().Name == "mysql" {
		read(`{{useIndex "_timer"}} WHERE is_delayed IN (0, 1)`)
		return rows, false, err
	}
	var beforeWindow int64
	if quick {
		err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error { return scan(&beforeWindow) },
			t.render(`SELECT id FROM {{table}} ORDER BY id DESC LIMIT 1 OFFSET ?`), OutboxWindow)
	}
	if beforeWindow == 0 {
		read(`WHERE 1 = 1`)
		return rows, false, err
	}
	read(`WHERE id > ?`, beforeWindow)
	read(`WHERE is_delayed = 1`)
	read(`WHERE state = {{parked}}`)
	read(withList(`WHERE msg_key IN (...)`, "?", len(ids)), ids...)
	slices.SortFunc(rows, func(a, b OutboxTrace) int { return cmp.Compare(a.ID, b.ID) })
	rows = slices.CompactFunc(rows, func(a, b OutboxTrace) bool { return a.ID == b.ID })
	return rows[:min(len(rows), limit)], true, err
}

// Outputs returns up to limit rows that have one of the parents.
func (t *Outbox) Outputs(ctx context.Context, parents []int64, limit int) ([]OutboxTrace, error) {
	return readOutboxTrace(ctx, t.db, withSortedIDs(t.render(tracedOutboxRows+`WHERE parent IN (...) ORDER BY id + 0 LIMIT ?`), parents), limit)
}

func readOutboxTrace(ctx context.Context, db *database.DB, statement string, args ...any) (rows []OutboxTrace, err error) {
	err = db.Query(ctx, db.Pool(), func(scan dbconn.Scan) error {
		var r OutboxTrace
		var metadata []byte
		var createdAt, dueAt, sentAt int64
		err := scan(&r.ID, dbconn.Text(&r.Key.BizType), dbconn.Text(&r.Key.BizID), dbconn.Text(&r.MessageID), dbconn.Text(&r.Topic),
			dbconn.Text(&r.OrderingKey), &metadata, &r.Parent, &createdAt, &r.State, dbconn.Text(&r.Broker), &r.Attempts, dbconn.Text(&r.Error), &dueAt, &sentAt)
		r.CreatedAt, r.DueAt, r.SentAt = time.UnixMilli(createdAt).UTC(), timeOrNever(dueAt), timeOrNever(sentAt)
		headers, _ := wire.DecodeMetadata(metadata) // a row with unreadable metadata still belongs in the trace
		r.Key.ExecuteTime, _ = wire.ExecuteTime(headers)
		if r.Replay = headers[wire.MetadataReplay] != ""; !r.Replay {
			// Another program may leave the column empty, or set the header. This is the type that consumers find.
			wire.FillIdentity(headers, "", r.Key.BizType, "")
			r.Key.BizType = identity.BizType(headers, r.Topic)
		}
		rows = append(rows, r)
		return err
	}, statement, args...)
	return rows, err
}
