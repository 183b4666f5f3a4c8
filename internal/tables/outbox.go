package tables

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/wire"
)

// Outbox is the outbox_message table.
//
// A row is ready, held or parked. A ready row may be leased once due_at has
// passed. A lease, or a pause after a failure, moves due_at forward. A row that
// must wait for an earlier one of its ordering key is held, which takes it out of
// the due index, so waiting rows never slow the search for others.
//
// Every change that a relay makes is one statement that commits by itself and
// reaches its rows by id. The relay therefore never makes a business transaction
// wait, and a paused relay holds no lock. The only committed rows that a business
// transaction locks are the timers that it cancels or moves.
//
// This file has every statement that writes or reads a whole row, so a new column
// goes here. It also has what a person does to parked rows.
// The other files are in the order in which a row meets them:
//
//	outbox_notify.go  tells other processes that rows were added
//	outbox_timers.go  cancels and moves delayed rows
//	outbox_search.go  finds the rows that may be published, within the bounds of outbox_floor.go
//	outbox_lease.go   leases them, and records what became of them
//	sent_add.go       moves those that were confirmed to the sent log
//	outbox_report.go  counts rows for a person, and outbox_trace.go finds those of an id
type Outbox struct {
	// Parked reads the rows that the relay gave up on.
	Parked *KeptMessages

	db     *database.DB
	name   string
	render func(text string) string

	rowSQL    outboxRowSQL
	timerSQL  outboxTimerSQL
	leaseSQL  outboxLeaseSQL
	reportSQL outboxReportSQL
}

// The values of the state column.
const (
	OutboxReady  = "0"
	OutboxHeld   = "1"
	OutboxParked = "2"
)

// outboxStates gives the outbox's statements three more words. A state is written
// into the text, so that the planner can match it to a partial index.
var outboxStates = strings.NewReplacer("{{ready}}", OutboxReady, "{{held}}", OutboxHeld, "{{parked}}", OutboxParked)

func newOutbox(db *database.DB) *Outbox {
	t := &Outbox{db: db, name: db.Layout().Outbox()}
	render := renderer(db, t.name)
	t.render = func(text string) string { return render(outboxStates.Replace(text)) }
	t.rowSQL, t.leaseSQL, t.reportSQL = newOutboxRowSQL(t.render), newOutboxLeaseSQL(t.render), newOutboxReportSQL(t.render)
	t.timerSQL = newOutboxTimerSQL(t.render)
	t.Parked = newParkedRows(db, t.render)
	return t
}

// OutboxRow is one message in the outbox.
type OutboxRow struct {
	ID                                            int64
	Topic, MessageID, BizID, BizType, OrderingKey string
	Metadata, Payload                             []byte
	// Due is when a delayed message may leave, in Unix milliseconds, or 0. Only Insert uses it.
	Due int64
	// Parent is the [ParentOf] the operation whose handler wrote the message, or 0. Only Insert uses it.
	Parent   int64
	Attempts int
}

// Message rebuilds the message. The columns fill in the headers that the
// metadata lacks, except in a replay, which must arrive as it first did.
func (r *OutboxRow) Message() (*message.Message, error) {
	msg := message.NewMessage(r.MessageID, r.Payload)
	var err error
	msg.Metadata, err = wire.DecodeMetadata(r.Metadata)
	if msg.Metadata[wire.MetadataReplay] == "" {
		orderingKey := r.OrderingKey
		if r.IsAside() {
			orderingKey = "" // the row's own, if it had one, is in the metadata
		}
		wire.FillIdentity(msg.Metadata, r.BizID, r.BizType, orderingKey)
	}
	return msg, err
}

func (r *OutboxRow) size() int {
	return len(r.Topic) + len(r.MessageID) + len(r.BizID) + len(r.BizType) + len(r.OrderingKey) + len(r.Metadata) + len(r.Payload)
}

// dest is where the columns of a whole row are scanned to.
func (r *OutboxRow) dest() []any {
	return []any{
		&r.ID, dbconn.Text(&r.Topic), dbconn.Text(&r.MessageID), dbconn.Text(&r.BizID), dbconn.Text(&r.BizType),
		dbconn.Text(&r.OrderingKey), &r.Metadata, &r.Payload, &r.Attempts,
	}
}

type outboxRowSQL struct {
	insert, undelayedValues, delayedValues string
	leased, all, retry, discard            string
}

func newOutboxRowSQL(render func(string) string) (sql outboxRowSQL) {
	sql.insert = render(`
		INSERT INTO {{table}} (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, parent, is_delayed, due_at) VALUES ...`)
	const parent = `NULLIF(?{{if eq dialect "postgres"}}::bigint{{end}},0)`
	sql.undelayedValues = render(`(?,?,?,?,?,?,?,` + parent + `,0,{{now}})`)
	sql.delayedValues = render(`(?,?,?,?,?,?,?,` + parent + `,1,{{fromMillis}}{{clockLead}})`)
	sql.leased = render(`
		SELECT id, topic, message_id, biz_id, biz_type, msg_key, metadata, payload, attempts
		FROM {{table}}{{useIndex ""}} WHERE id IN (...) AND lease_token = ? ORDER BY id`)
	sql.all = render(`
		SELECT id, topic, message_id, biz_id, biz_type, msg_key, metadata, payload, attempts
		FROM {{table}} ORDER BY id`)
	sql.retry = render(`
		{{updateByID}} SET state = {{ready}}, attempts = 0, due_at = {{now}} WHERE id IN (...) AND state = {{parked}}`)
	sql.discard = render(`
		{{deleteByID}} WHERE id IN (...) AND state = {{parked}}`)
	return sql
}

// An insert of several rows stays inside every dialect's limits on size and
// arguments, even where a driver doubles the bytes by escaping them.
const (
	maxOutboxInsertRows  = 500
	maxOutboxInsertBytes = 1 << 20
	// outboxPacketRoom is for the text of a statement, and for the values written into it.
	outboxPacketRoom = 64 << 10
)

// Insert adds rows, in order, in the caller's transaction.
func (t *Outbox) Insert(ctx context.Context, tx dbconn.Execer, rows []OutboxRow) error {
	return t.Queue(ctx, dbconn.AtOnce(tx), rows)
}

// Queue is [Outbox.Insert] for a transaction that may send its writes later.
func (t *Outbox) Queue(ctx context.Context, tx dbconn.Queuer, rows []OutboxRow) error {
	// MySQL answers a statement that is too large by closing the connection.
	limit := t.db.Layout().Site.MaxPacket
	for i := range rows {
		if size := rows[i].size(); limit > 0 && size > limit-outboxPacketRoom {
			return addFailed(rows[i].Topic, oncemill.Permanent(fmt.Errorf(
				"%w: the message has %d bytes, and the server's max_allowed_packet of %d leaves room for %d: raise it",
				oncemill.ErrTooLarge, size, limit, limit-outboxPacketRoom)))
		}
	}
	for len(rows) > 0 {
		n, size := 1, rows[0].size()
		for ; n < min(len(rows), maxOutboxInsertRows) && size+rows[n].size() <= maxOutboxInsertBytes; n++ {
			size += rows[n].size()
		}
		if err := tx.Queue(ctx, t.insert(rows[:n])); err != nil {
			return err
		}
		rows = rows[n:]
	}
	return nil
}

func (t *Outbox) insert(rows []OutboxRow) dbconn.Statement {
	values := make([]string, len(rows))
	var args []any
	for i := range rows {
		r := &rows[i]
		values[i] = t.rowSQL.undelayedValues
		args = append(args, []byte(r.Topic), []byte(r.MessageID), []byte(r.BizID), []byte(r.BizType), []byte(r.OrderingKey),
			r.Metadata, dialect.NotNull(r.Payload), r.Parent)
		if r.Due != 0 {
			values[i], args = t.rowSQL.delayedValues, append(args, r.Due)
		}
	}
	query, args := t.db.Dialect().Bind(strings.Replace(t.rowSQL.insert, "...", strings.Join(values, ","), 1), args)
	count, topic := int64(len(rows)), rows[0].Topic
	return dbconn.Statement{Query: query, Args: args, Check: func(added int64, err error) error {
		if err == nil && added < count {
			err = fmt.Errorf("%s took %d of %d rows: look for a trigger or a rule on it", t.name, added, count)
		}
		return addFailed(topic, err)
	}}
}

func addFailed(topic string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("outbox: add to topic %q: %w", topic, err)
}

// All returns every row, by id. It is for the small outbox of a test.
func (t *Outbox) All(ctx context.Context) ([]OutboxRow, error) {
	return t.readRows(ctx, 0, t.rowSQL.all)
}

func newParkedRows(db *database.DB, render func(string) string) *KeptMessages {
	return &KeptMessages{
		db: db, source: FromOutbox,
		heads: renderParkedRowHeads(render),
		list: render(`
			SELECT id, biz_type, biz_id, msg_key, {{firstBytes "topic"}}, {{firstBytes "message_id"}}, {{firstBytes "metadata"}},
			       {{firstBytes "payload"}}, length(payload), {{firstBytes "last_error"}}, attempts, {{millis "due_at"}}
			FROM {{table}} WHERE state = {{parked}} AND ... LIMIT ?`),
		scan: func(scan dbconn.Scan, k *Kept) error {
			var parkedAt int64
			err := scan(&k.Ref.ID, dbconn.Text(&k.Key.BizType), dbconn.Text(&k.Key.BizID), dbconn.Text(&k.OrderingKey), dbconn.Text(&k.Topic),
				&k.Content.MessageID, &k.Content.Metadata, &k.Content.Payload, &k.PayloadBytes, dbconn.Text(&k.Error), &k.Attempts, &parkedAt)
			k.ParkedAt = time.UnixMilli(parkedAt).UTC()
			return err
		},
	}
}

// ParkedRow returns the row that [Outbox.Parked] read as k.
func ParkedRow(k *Kept) OutboxRow {
	return OutboxRow{
		ID: k.Ref.ID, Topic: k.Topic, MessageID: string(k.Content.MessageID), BizID: k.Key.BizID, BizType: k.Key.BizType,
		OrderingKey: k.OrderingKey, Metadata: k.Content.Metadata, Payload: k.Content.Payload, Attempts: k.Attempts,
	}
}

// Retry makes a parked row ready, with all its attempts, or returns [ErrNotFound].
func (t *Outbox) Retry(ctx context.Context, tx dbconn.Execer, id int64) error {
	return found(t.db.Exec(ctx, tx, withSortedIDs(t.rowSQL.retry, []int64{id})))
}

// Discard removes a parked row, or returns [ErrNotFound].
func (t *Outbox) Discard(ctx context.Context, tx dbconn.Execer, id int64) error {
	return found(t.db.Exec(ctx, tx, withSortedIDs(t.rowSQL.discard, []int64{id})))
}

// readRows runs a statement that selects whole rows, of which about expected will come.
func (t *Outbox) readRows(ctx context.Context, expected int64, statement string, args ...any) ([]OutboxRow, error) {
	rows := make([]OutboxRow, 0, expected)
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		rows = append(rows, OutboxRow{})
		return scan(rows[len(rows)-1].dest()...)
	}, statement, args...)
	return rows, err
}

// changeRows runs an UPDATE or DELETE on "id IN (...)", and returns how many rows it changed.
func (t *Outbox) changeRows(ctx context.Context, statement string, ids []int64, args ...any) (int64, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	return t.db.Write(ctx, withSortedIDs(statement, ids), args...)
}

// withSortedIDs writes ids, of which there is at least one, in place of a statement's "...".
func withSortedIDs(statement string, ids []int64) string {
	before, after, _ := strings.Cut(statement, "...")
	out := append(make([]byte, 0, len(statement)+8*len(ids)), before...)
	for _, id := range slices.Sorted(slices.Values(ids)) {
		out = append(strconv.AppendInt(out, id, 10), ',')
	}
	return string(append(out[:len(out)-1], after...))
}
