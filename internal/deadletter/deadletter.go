// Package deadletter is the SQL of the dead_letter table.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/outboxdb"
	"github.com/oncemill/oncemill/internal/wire"
)

// Table is the dead letters of one store.
type Table struct {
	engine *engine.Engine
	name   string
}

// Of returns the dead letters of e.
func Of(e *engine.Engine) Table { return Table{e, e.Layout().DeadLetters()} }

// Letter is a message that a consumer gives up on.
type Letter struct {
	// LetterKey is unique in the table. Parking it again keeps the first message.
	LetterKey []byte
	Key       oncemill.Key
	Topic     string
	Message   *message.Message
	Err       error
	Attempts  int
}

// statementLimit keeps a silent connection from holding a message for ever.
const statementLimit = time.Minute

// Park stores a letter.
func (t Table) Park(ctx context.Context, l Letter) error {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	cause := engine.ErrorText(l.Err)
	_, err := t.engine.Maintain(ctx, "INSERT INTO "+t.name+
		" (letter_key, "+dialect.KeyColumns+", message_id, topic, metadata, payload, last_error, attempts) VALUES (?,?,?,?,?,?,?,?,?,?,?) "+
		fmt.Sprintf(t.engine.Syntax().Upsert, "letter_key", "last_error = ?, attempts = "+t.name+".attempts + ?, replaying = 0"),
		l.LetterKey, []byte(l.Key.Consumer), []byte(l.Key.BizType), []byte(l.Key.BizID), l.Key.ExecuteTime,
		[]byte(l.Message.UUID), []byte(l.Topic), wire.EncodeMetadata(l.Message.Metadata), dialect.NotNull(l.Message.Payload),
		cause, l.Attempts, cause, l.Attempts)
	return err
}

// List returns a page of dead letters, by id.
func (t Table) List(ctx context.Context, f engine.Filter) ([]engine.Parked, error) {
	page, args, err := f.Page()
	if err != nil {
		return nil, err
	}
	var list []engine.Parked
	err = t.read(ctx, t.engine.Pool(), func(p engine.Parked, _ []byte) { list = append(list, p) }, page, args...)
	return list, err
}

func (t Table) read(ctx context.Context, q dbconn.Querier, each func(p engine.Parked, letterKey []byte), where string, args ...any) error {
	return t.engine.Query(ctx, q, func(scan dbconn.Scan) error {
		p := engine.Parked{Message: message.NewMessage("", nil)}
		var letterKey, metadata, payload []byte
		var parkedAt int64
		err := scan(&p.ID, &letterKey, dbconn.Text(&p.Key.Consumer), dbconn.Text(&p.Key.BizType), dbconn.Text(&p.Key.BizID),
			&p.Key.ExecuteTime, dbconn.Text(&p.Message.UUID), dbconn.Text(&p.Topic), &metadata, &payload,
			dbconn.Text(&p.Error), &p.Attempts, &p.Replaying, &parkedAt)
		if err != nil {
			return err
		}
		if p.Message.Metadata, err = wire.DecodeMetadata(metadata); err != nil {
			return fmt.Errorf("dead letter %d: %w", p.ID, err)
		}
		p.Message.Payload, p.ParkedAt = payload, time.UnixMilli(parkedAt).UTC()
		each(p, letterKey)
		return nil
	}, "SELECT id, letter_key, "+dialect.KeyColumns+", message_id, topic, metadata, payload, last_error, attempts, replaying = 1, "+
		fmt.Sprintf(t.engine.Syntax().ToMillis, "created_at")+" FROM "+t.name+" WHERE "+where, args...)
}

// Replay puts a dead letter into the outbox. The letter stays until its
// consumer has applied it, so a replay that nobody receives loses nothing.
func (t Table) Replay(ctx context.Context, id int64) error {
	return t.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		if _, err := t.engine.Exec(ctx, tx, "UPDATE "+t.name+" SET replaying = 1 WHERE id = ?", id); err != nil {
			return err
		}
		var rows []outboxdb.Row
		var letter engine.Parked
		err := t.read(ctx, tx, func(p engine.Parked, letterKey []byte) { letter, rows = p, append(rows, t.replayRow(p, letterKey)) }, "id = ?", id)
		if err := engine.Found(int64(len(rows)), err); err != nil {
			return err
		}
		if err := t.engine.RefuseStranded(ctx, tx, letter); err != nil {
			return err
		}
		if topic := rows[0].Topic; topic == "" || len(topic) > oncemill.MaxTopicBytes {
			return errors.New("oncemill: the dead letter has no usable topic to be replayed to")
		}
		return outboxdb.Of(t.engine).Insert(ctx, tx, rows)
	})
}

func (t Table) replayRow(p engine.Parked, letterKey []byte) outboxdb.Row {
	md := p.Message.Metadata
	md[wire.MetadataReplay] = wire.Replay{Store: t.engine.ID(), Key: p.Key, Topic: p.Topic, Letter: letterKey}.Encode()
	// Where the message's own value is too long for a column, the id stands in.
	orID := func(value string) string {
		if value == "" || len(value) > oncemill.MaxKeyBytes {
			return p.Key.BizID
		}
		return value
	}
	return outboxdb.Row{
		Topic: p.Topic, MessageID: orID(p.Message.UUID), BizID: p.Key.BizID, BizType: p.Key.BizType,
		Key: orID(wire.Header(md, oncemill.MetadataKey)), Metadata: wire.EncodeMetadata(md), Payload: p.Message.Payload,
	}
}

// Resolve removes the letter, if any, whose replay was applied or was a duplicate.
// A duplicate of a record that committed early shows nothing, so that letter stays.
func (t Table) Resolve(ctx context.Context, letterKey []byte, applied bool) (stranded bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	where, args := "letter_key = ?", []any{letterKey}
	if !applied {
		var letter engine.Parked
		err := t.read(ctx, t.engine.Pool(), func(p engine.Parked, _ []byte) { letter = p }, where, args...)
		if err != nil || letter.ID == 0 || letter.CommittedEarly() {
			return letter.CommittedEarly(), err
		}
		where, args = where+" AND attempts = ?", append(args, letter.Attempts) // unless it is parked again meanwhile
	}
	_, err = t.engine.Maintain(ctx, "DELETE FROM "+t.name+" WHERE "+where, args...)
	return false, err
}

// Discard removes a letter for good.
func (t Table) Discard(ctx context.Context, id int64) error {
	return engine.Found(t.engine.Maintain(ctx, "DELETE FROM "+t.name+" WHERE id = ?", id))
}
