package tables

// This file reads the sent log for reconciling, and puts its messages back into the outbox.
// A statement is rendered for each call, which serves a whole page of rows.

import (
	"cmp"
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// SentPlace is a row's place in the order of sending.
type SentPlace struct {
	// SentAt is in Unix milliseconds.
	SentAt, ID int64
}

// Compare orders two places.
func (p SentPlace) Compare(other SentPlace) int {
	return cmp.Or(cmp.Compare(p.SentAt, other.SentAt), cmp.Compare(p.ID, other.ID))
}

// LoggedRow is as much of a row of the log as gives its key.
type LoggedRow struct {
	Place SentPlace
	// Row has a payload only if its BizID is empty, because then the id may be in there.
	// If HasPayload is not set even so, [Sent.LoadPayload] reads it.
	Row        OutboxRow
	HasPayload bool
	Content    SentContent
	// WrittenAt is in Unix milliseconds.
	WrittenAt int64
}

// A payload that is read with its row is small, so that a page is too.
const selectLogged = `
	SELECT id, sent_at, written_at, content, topic, message_id, biz_id, biz_type, msg_key, metadata,
		CASE WHEN length(biz_id) = 0 AND length(payload) <= 8192 THEN payload END,
		length(biz_id) = 0 AND length(payload) <= 8192 `

func eachLogged(each func(*LoggedRow)) func(dbconn.Scan) error {
	return func(scan dbconn.Scan) error {
		l := &LoggedRow{}
		r := &l.Row
		err := scan(&l.Place.ID, &l.Place.SentAt, &l.WrittenAt, (*int64)(&l.Content), dbconn.Text(&r.Topic), dbconn.Text(&r.MessageID),
			dbconn.Text(&r.BizID), dbconn.Text(&r.BizType), dbconn.Text(&r.OrderingKey), &r.Metadata, &r.Payload, &l.HasPayload)
		if err == nil {
			each(l)
		}
		return err
	}
}

// LoadPayload gives a row its payload, which is empty if the row has been trimmed meanwhile.
func (t *Sent) LoadPayload(ctx context.Context, l *LoggedRow) error {
	l.HasPayload = true
	return t.db.Query(dbconn.ExpectReply(ctx, largeMessageBytes), t.db.Pool(), func(scan dbconn.Scan) error { return scan(&l.Row.Payload) },
		t.render(`SELECT payload FROM {{table}} WHERE id = ?`), l.Place.ID)
}

// CountBetween counts a topic's rows that were sent from one time to another, inclusive.
func (t *Sent) CountBetween(ctx context.Context, topic string, from, to time.Time) (n int64, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error { return scan(&n) },
		t.render(`SELECT count(*) FROM {{table}} {{useIndex "_topic"}} WHERE topic = ? AND sent_at BETWEEN ? AND ?`),
		[]byte(topic), millisOrNever(from), to.UnixMilli())
	return n, err
}

// Page returns up to limit rows of a topic that follow a place and were sent by a time, in order.
func (t *Sent) Page(ctx context.Context, topic string, after SentPlace, to time.Time, limit int) (rows []*LoggedRow, err error) {
	// Given topic = ? and no statistics on it, PostgreSQL would sort the rest of the topic for each
	// page. The others use no index, or only a part of one, to compare whole rows.
	from := `
		FROM {{table}} {{useIndex "_topic"}} WHERE topic = ? AND sent_at BETWEEN ? AND ? AND (sent_at > ? OR (sent_at = ? AND id > ?))
		ORDER BY sent_at, id LIMIT ?`
	args := []any{[]byte(topic), after.SentAt, to.UnixMilli(), after.SentAt, after.SentAt, after.ID, limit}
	if t.db.Syntax().Name == "postgres" {
		from = `
			FROM (SELECT * FROM {{table}} WHERE (topic, sent_at, id) > (?, ?, ?) ORDER BY topic, sent_at, id LIMIT ?) page
			WHERE topic = ? AND sent_at <= ? ORDER BY sent_at, id`
		args = []any{[]byte(topic), after.SentAt, after.ID, limit, []byte(topic), to.UnixMilli()}
	}
	err = t.db.Query(ctx, t.db.Pool(), eachLogged(func(l *LoggedRow) { rows = append(rows, l) }), t.render(selectLogged+from), args...)
	return rows, err
}

// Elsewhere calls each for the topic's rows that have one of the bizIds, and lie before
// first or after last.
func (t *Sent) Elsewhere(ctx context.Context, topic string, bizIDs []string, first, last SentPlace, each func(*LoggedRow)) error {
	// CASE keeps every planner off the topic's index.
	return lookUp(ctx, t.db, eachLogged(each), t.render(selectLogged+`
		FROM {{table}} {{useIndex "_biz_id"}} WHERE biz_id IN (...)
		AND CASE WHEN topic = ? AND ((sent_at, id) < (?, ?) OR (sent_at, id) > (?, ?)) THEN 1 ELSE 0 END = 1`),
		distinct(bizIDs, itself), []byte(topic), first.SentAt, first.ID, last.SentAt, last.ID)
}

// Unsent calls each for the topic's outbox rows that are not delayed, and have one of the
// ordering keys. The rows have no payload.
func (t *Sent) Unsent(ctx context.Context, topic string, orderingKeys []string, each func(*OutboxRow)) error {
	return lookUp(ctx, t.db, func(scan dbconn.Scan) error {
		r := &OutboxRow{Topic: topic}
		err := scan(dbconn.Text(&r.MessageID), dbconn.Text(&r.BizID), dbconn.Text(&r.BizType), &r.Metadata)
		if err == nil {
			each(r)
		}
		return err
	}, renderer(t.db, t.db.Layout().Outbox())(`
		SELECT message_id, biz_id, biz_type, metadata FROM {{table}} {{useIndex "_key"}}
		WHERE msg_key IN (...) AND is_delayed = 0 AND topic = ?`), distinct(orderingKeys, itself), []byte(topic))
}

// Resend is a row of the log to copy into the outbox, and the columns that the copy gets.
type Resend struct {
	ID    int64
	BizID string
	// WrittenAt stays that of the first sending, in Unix milliseconds. It is what tells whether
	// a consumer's record may have been pruned, also once the first row has been trimmed.
	WrittenAt int64
}

// Resend copies rows to the outbox, in order. It passes over one that is gone or no longer
// whole, and returns the ids of those.
func (t *Sent) Resend(ctx context.Context, tx dbconn.Execer, rows []Resend) (passedOver []int64, err error) {
	statement := t.render(`
		INSERT INTO {{.Outbox}} (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, created_at)
		SELECT topic, message_id, ?{{if eq dialect "postgres"}}::bytea{{end}}, biz_type, msg_key, metadata, payload, {{fromMillis}}
		FROM {{table}} WHERE id = ? AND content = ?`)
	for _, r := range rows {
		n, err := t.db.Exec(ctx, tx, statement, []byte(r.BizID), r.WrittenAt, r.ID, int64(SentWhole))
		if err != nil {
			return nil, err
		}
		if n == 0 {
			passedOver = append(passedOver, r.ID)
		}
	}
	return passedOver, nil
}
