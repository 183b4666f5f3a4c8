package tables

import (
	"context"
	"strings"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// Counting and grouping read a little of every kept message: its head.
//
// PostgreSQL keeps large payloads out of the row, so it scans the table. InnoDB keeps up
// to 8 KB in the row, so MySQL has an index, *_heads, that holds all of a head. Its
// topic_head and error_head are virtual columns. The server computes them, so they are
// right whichever build wrote the row. MariaDB has the columns without the index.

// The sizes of error_head and topic_head in MySQL's migrations.
const (
	ErrorHeadBytes = 512
	topicHeadBytes = 256
)

// Head is enough of a kept message to count it, group it, and notice a change to it.
type Head struct {
	Ref Ref
	// Owner is the consumer, or the topic of an outbox row.
	Owner string
	// Error is up to [ErrorHeadBytes] of the last error.
	Error string
	// Reason is set only for a dead letter.
	Reason string
	// Version changes when a message is replayed or parked again, or a waiting one fails again.
	Version int64
	// At is [Kept.ParkedAt], in Unix milliseconds.
	At int64
	// StandIn is set for a dead letter with no usable id.
	StandIn   bool
	Replaying bool
	// ForLetter is set for a waiting row that stands for a dead letter.
	ForLetter bool
}

// The bits of a head's flags. They share a column because each column costs time in every row.
const (
	headStandIn = 1 << iota
	headReplaying
	headForLetter
)

// headSQL has "..." in place of a [Filter]'s conditions.
type headSQL struct {
	// all selects id, owner, error, reason, version, flags and time.
	all string
	// errors selects id and the whole error.
	errors string
	// version selects one row's version, for [KeptMessages.Version].
	version string
	// hasColumns is set if the table has topic_head and error_head.
	hasColumns bool
}

const (
	errorHead = `{{if eq dialect "mysql"}} error_head {{else}} substr(last_error, 1, 512) {{end}}`
	forUpdate = `{{if ne dialect "sqlite"}} FOR UPDATE {{end}}`
)

func renderLetterHeads(db *database.DB, render func(string) string) headSQL {
	const version = `attempts * 2 + replaying`
	standIn := `'` + identity.StandIn + `'`
	if db.Syntax().Name == "sqlite" {
		standIn = `CAST(` + standIn + ` AS BLOB)`
	}
	return headSQL{
		all: render(`
			SELECT id, consumer, ` + errorHead + `, reason, ` + version + `,
				CASE WHEN substr(biz_id, 1, length('` + identity.StandIn + `')) = ` + standIn + ` THEN 1 ELSE 0 END + 2 * replaying,
				{{if eq dialect "postgres"}} floor(date_part('epoch', created_at) * 1000)::bigint {{else}} {{millis "created_at"}} {{end}}
			FROM {{table}} WHERE ...`),
		errors:     render(`SELECT id, last_error FROM {{table}} WHERE ...`),
		version:    render(`SELECT ` + version + ` FROM {{table}} WHERE id = ? ` + forUpdate),
		hasColumns: db.Syntax().Name == "mysql",
	}
}

func renderWaitingHeads(db *database.DB, render func(string) string) headSQL {
	return headSQL{
		all: render(`
			SELECT id, consumer, ` + errorHead + `, NULL, failures, CASE WHEN letter_id <> 0 THEN 4 ELSE 0 END, {{millis "created_at"}}
			FROM {{table}} WHERE ...`),
		errors:     render(`SELECT id, last_error FROM {{table}} WHERE ...`),
		version:    render(`SELECT failures FROM {{table}} WHERE id = ?`),
		hasColumns: db.Syntax().Name == "mysql",
	}
}

// A parked row's due_at is when it was parked.
func renderParkedRowHeads(render func(string) string) headSQL {
	return headSQL{
		all: render(`
			SELECT id, topic, substr(last_error, 1, 512), NULL, {{millis "due_at"}}, 0, {{millis "due_at"}}
			FROM {{table}} WHERE state = {{parked}} AND ...`),
		errors:  render(`SELECT id, last_error FROM {{table}} WHERE state = {{parked}} AND ...`),
		version: render(`SELECT {{millis "due_at"}} FROM {{table}} WHERE id = ? AND state = {{parked}} ` + forUpdate),
	}
}

// Heads calls each for every message that matches f, in no order. It reuses the head.
func (t *KeptMessages) Heads(ctx context.Context, f Filter, each func(*Head)) error {
	topic := "topic"
	if t.heads.hasColumns && len(f.Topic) < topicHeadBytes {
		topic = "topic_head"
	}
	conditions, args := f.conditions(t.db, t.source, topic)
	h := Head{Ref: Ref{Source: t.source}}
	var flags int64
	columns := []any{&h.Ref.ID, dbconn.Text(&h.Owner), dbconn.Text(&h.Error), dbconn.Text(&h.Reason), &h.Version, &flags, &h.At}
	return t.db.Query(dbconn.ExpectReply(ctx, largeMessageBytes), t.db.Pool(), func(scan dbconn.Scan) error {
		if err := scan(columns...); err != nil {
			return err
		}
		h.StandIn, h.Replaying, h.ForLetter = flags&headStandIn != 0, flags&headReplaying != 0, flags&headForLetter != 0
		if t.source == FromConsumer {
			bizID := ""
			if h.StandIn {
				bizID = identity.StandIn
			}
			h.Reason = storedReason(h.Reason, bizID, h.Error)
		}
		each(&h)
		return nil
	}, strings.Replace(t.heads.all, "...", conditions, 1), args...)
}

// Errors calls each with the whole error of every message that matches f.
func (t *KeptMessages) Errors(ctx context.Context, f Filter, each func(id int64, cause string)) error {
	conditions, args := f.conditions(t.db, t.source, "topic")
	return t.db.Query(dbconn.ExpectReply(ctx, largeMessageBytes), t.db.Pool(), func(scan dbconn.Scan) error {
		var id int64
		var cause string
		if err := scan(&id, dbconn.Text(&cause)); err != nil {
			return err
		}
		each(id, cause)
		return nil
	}, strings.Replace(t.heads.errors, "...", conditions, 1), args...)
}

// Version returns a message's [Head.Version], or [ErrNotFound]. A dead letter or an outbox
// row then stays as it is until tx ends. A waiting row is not locked, because its handler may have it.
func (t *KeptMessages) Version(ctx context.Context, tx dbconn.Querier, id int64) (version int64, err error) {
	var rows int64
	err = t.db.Query(ctx, tx, func(scan dbconn.Scan) error {
		rows++
		return scan(&version)
	}, t.heads.version, id)
	return version, found(rows, err)
}
