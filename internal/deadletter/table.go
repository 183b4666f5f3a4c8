// Package deadletter is the SQL of the dead_letter table.
package deadletter

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
)

// Table is the dead letters of one store.
type Table struct {
	engine *engine.Engine
	name   string
	parts  string
}

// Of returns the dead letters of e.
func Of(e *engine.Engine) Table {
	return Table{e, e.Layout().DeadLetters(), e.Layout().DeadLetterParts()}
}

// List returns a page of dead letters, by id.
func (t Table) List(ctx context.Context, f engine.Filter) ([]engine.Parked, error) {
	page, args, err := f.Page()
	if err != nil {
		return nil, err
	}
	rows, err := t.read(ctx, t.engine.Pool(), page, args...)
	if err != nil {
		return nil, err
	}
	list := make([]engine.Parked, len(rows))
	for i := range rows {
		list[i] = rows[i].Parked
	}
	return list, nil
}

// row is a stored letter.
type row struct {
	engine.Parked
	letterKey []byte
	content   Content
	split     bool
}

// read returns the letters that meet a condition, each with its whole message.
func (t Table) read(ctx context.Context, q dbconn.Querier, where string, args ...any) ([]row, error) {
	var rows []row
	err := t.engine.Query(ctx, q, func(scan dbconn.Scan) error {
		var r row
		var parkedAt int64
		err := scan(&r.ID, &r.letterKey, dbconn.Text(&r.Key.Consumer), dbconn.Text(&r.Key.BizType), dbconn.Text(&r.Key.BizID),
			&r.Key.ExecuteTime, dbconn.Text(&r.Topic), &r.content.MessageID, &r.content.Metadata, &r.content.Payload, &r.split,
			dbconn.Text(&r.Reason), dbconn.Text(&r.Error), &r.Attempts, &r.Replaying, &parkedAt)
		r.Reason, r.ParkedAt = ReasonOf(r.Reason, r.Key.BizID, r.Error), time.UnixMilli(parkedAt).UTC()
		rows = append(rows, r)
		return err
	}, "SELECT id, letter_key, "+dialect.KeyColumns+", topic, message_id, metadata, payload, split_bytes IS NOT NULL, "+
		"reason, last_error, attempts, replaying = 1, "+fmt.Sprintf(t.engine.Syntax().ToMillis, "created_at")+
		" FROM "+t.name+" WHERE "+where, args...)
	if err != nil {
		return nil, err
	}
	whole := rows[:0]
	for _, r := range rows {
		if r.split {
			var found bool
			if r.content, found, err = t.Join(ctx, q, r.ID); err != nil {
				return nil, err
			} else if !found { // it was removed between the two reads
				continue
			}
		}
		r.Message = message.NewMessage(string(r.content.MessageID), r.content.Payload)
		if r.Message.Metadata, err = wire.DecodeMetadata(r.content.Metadata); err != nil {
			return nil, fmt.Errorf("dead letter %d: %w", r.ID, err)
		}
		whole = append(whole, r)
	}
	return whole, nil
}

// Discard removes a letter for good. It waits for a replay that is being
// applied, and then reports the letter as not found.
func (t Table) Discard(ctx context.Context, id int64) error {
	return t.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		var letterKey []byte
		err := t.engine.Query(ctx, tx, func(scan dbconn.Scan) error { return scan(&letterKey) },
			"SELECT letter_key FROM "+t.name+" WHERE id = ?", id)
		if err := engine.Found(int64(len(letterKey)), err); err != nil {
			return err
		}
		return t.Remove(ctx, tx, letterKey)
	})
}

// Remove deletes a letter in tx, or returns [engine.ErrNotFound].
func (t Table) Remove(ctx context.Context, tx dbconn.Execer, letterKey []byte) error {
	if err := engine.Found(t.engine.Exec(ctx, tx, "DELETE FROM "+t.name+" WHERE letter_key = ?", letterKey)); err != nil {
		return err
	}
	return t.removeParts(ctx, tx, letterKey)
}
