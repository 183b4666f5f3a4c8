package reconcile

// The log can hold one operation several times, because a producer wrote it twice or it was
// sent again. To count it once with no memory of earlier pages, each page asks the log for the
// other rows with its bizIds. An operation then belongs to its first row in the span.

import (
	"context"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// pageRows is a variable for tests.
var pageRows = 1000

// page is the operations that belong to some rows of the log.
type page struct {
	ops     []*operation
	rows    int
	replays int64
}

// operation is all the log's rows of one topic and key.
type operation struct {
	// key has no consumer. It is zero if the log does not give a usable one.
	key oncemill.Key
	// place is that of its first row in the span.
	place tables.SentPlace
	// These are over all its rows, in Unix milliseconds.
	written, firstSentAt, lastSentAt int64
	// source is the row to send again: the first whole one, or else any.
	source *tables.LoggedRow
	erased bool

	appliedBy int
	missedBy  []*consumer
	// unguarded is set if a consumer may have applied it, and has nothing left that stops a repeat.
	unguarded bool
	// unwantedBy is the consumers that would run it if it came again, and had not been going to.
	unwantedBy []*consumer
	hindrance  Hindrance
}

func (op *operation) firstSent() time.Time { return time.UnixMilli(op.firstSentAt).UTC() }

func (op *operation) add(row *tables.LoggedRow) {
	if op.source == nil {
		op.place, op.source, op.written, op.firstSentAt = row.Place, row, row.WrittenAt, row.Place.SentAt
	}
	op.written, op.firstSentAt, op.lastSentAt = min(op.written, row.WrittenAt), min(op.firstSentAt, row.Place.SentAt), max(op.lastSentAt, row.Place.SentAt)
	op.erased = op.erased || row.Content == tables.SentErased
	if row.Content == tables.SentWhole && (op.source.Content != tables.SentWhole || row.Place.Compare(op.source.Place) < 0) {
		op.source = row
	}
}

func (op *operation) note(c *consumer, v verdict) {
	switch v {
	case applied, appliedLongAgo:
		op.appliedBy++
	case missing:
		op.missedBy = append(op.missedBy, c)
	}
	op.noteForResend(c, v)
}

func (op *operation) noteForResend(c *consumer, v verdict) {
	switch v {
	case appliedLongAgo, pastRetention:
		op.unguarded = true
	case discarded, beforeStart:
		op.unwantedBy = append(op.unwantedBy, c)
	}
}

func (r *run) readLog(ctx context.Context, pages chan<- page) error {
	var start tables.SentPlace
	if !r.From.IsZero() {
		start.SentAt = r.From.UnixMilli()
	}
	for after := start; ; {
		rows, err := r.producer.Tables().Sent.Page(ctx, r.Topic, after, r.To, pageRows)
		if err != nil || len(rows) == 0 {
			return err
		}
		p, err := r.pageOf(ctx, rows, start)
		if err != nil {
			return err
		}
		select {
		case pages <- p:
			after = rows[len(rows)-1].Place
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (r *run) pageOf(ctx context.Context, rows []*tables.LoggedRow, start tables.SentPlace) (page, error) {
	log, p := r.producer.Tables().Sent, page{rows: len(rows)}
	byKey := make(map[oncemill.Key]*operation, len(rows))
	var ops []*operation
	var ids []string
	for _, row := range rows {
		key, replay, err := KeyOf(ctx, log, row)
		switch {
		case err != nil:
			return p, err
		case replay: // its letter stays until it has been applied, so it cannot be lost
			p.replays++
			continue
		}
		op := byKey[key]
		if op == nil {
			op = &operation{key: key}
			ops = append(ops, op)
		}
		if op.add(row); key.BizID != "" {
			byKey[key], ids = op, append(ids, key.BizID)
		}
	}
	first, last := rows[0].Place, rows[len(rows)-1].Place
	counted := map[*operation]bool{}
	err := log.Elsewhere(ctx, r.Topic, ids, first, last, func(row *tables.LoggedRow) {
		if key, replay := keyIn(&row.Row); byKey[key] != nil && !replay {
			byKey[key].add(row)
			if row.Place.Compare(start) > 0 && row.Place.Compare(first) < 0 {
				counted[byKey[key]] = true
			}
		}
	})
	for _, op := range ops {
		if !counted[op] {
			p.ops = append(p.ops, op)
		}
	}
	return p, err
}

// KeyOf returns the key that a guard finds in a row of the log, with no consumer. The key is
// zero if it is unusable, or was in a payload that the log has not kept. replay is set for a
// dead letter that was replayed to one consumer.
func KeyOf(ctx context.Context, log *tables.Sent, row *tables.LoggedRow) (key oncemill.Key, replay bool, err error) {
	if row.Row.BizID == "" {
		if msg, _ := row.Row.Message(); wire.Header(msg.Metadata, oncemill.MetadataBizID) == "" {
			if row.Content != tables.SentWhole {
				return key, false, nil
			}
			if !row.HasPayload {
				err = log.LoadPayload(ctx, row)
			}
		}
	}
	key, replay = keyIn(&row.Row)
	row.Row.Payload, row.HasPayload = nil, false // a page of large ones would fill the memory
	return key, replay, err
}

func keyIn(row *tables.OutboxRow) (key oncemill.Key, replay bool) {
	msg, err := row.Message()
	if err != nil {
		return key, false
	}
	if r, ok := wire.DecodeReplay(msg.Metadata[wire.MetadataReplay]); ok && r.Topic == row.Topic {
		r.Key.Consumer = ""
		return r.Key, true
	}
	if key, err = identity.AsSent(msg, row.Topic); err != nil {
		return oncemill.Key{}, false
	}
	return key, false
}
