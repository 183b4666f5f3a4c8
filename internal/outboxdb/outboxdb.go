// Package outboxdb is the SQL of the outbox table.
//
// A row is ready, held or parked. A ready row may be leased once due_at has
// passed; a lease, or a pause after a failure, moves due_at forward. A row that
// must wait for an earlier one of its key is held, which takes it out of the
// due index, so waiting rows never slow the search for others.
//
// Every change is one statement that commits by itself and reaches its rows by
// id. The relay therefore never waits for a business transaction or makes one
// wait, and a paused relay holds no lock.
package outboxdb

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
)

// The values of the state column.
const (
	Ready  = "0"
	Held   = "1"
	Parked = "2"
)

// Table is the outbox of one store.
type Table struct {
	engine *engine.Engine
	syntax *dialect.Syntax
	name   string
	// floor is nil, except in a relay on a database that needs one.
	floor *floor
}

// Of returns the outbox of e.
func Of(e *engine.Engine) Table {
	return Table{engine: e, syntax: e.Syntax(), name: e.Layout().Outbox()}
}

// Row is one message in the outbox.
type Row struct {
	ID                                    int64
	Topic, MessageID, BizID, BizType, Key string
	Metadata, Payload                     []byte
	// Due is when a delayed message may leave, in Unix milliseconds, or 0.
	Due      int64
	Attempts int
}

// Message rebuilds the message. The columns fill in the headers that the
// metadata lacks, except in a replay, which must arrive as it first did.
func (r *Row) Message() (*message.Message, error) {
	msg := message.NewMessage(r.MessageID, r.Payload)
	var err error
	msg.Metadata, err = wire.DecodeMetadata(r.Metadata)
	if msg.Metadata[wire.MetadataReplay] == "" {
		key := r.Key
		if r.IsAside() {
			key = "" // its own key, if it had one, is in the metadata
		}
		wire.FillIdentity(msg.Metadata, r.BizID, r.BizType, key)
	}
	return msg, err
}

// update changes those of the rows that meet the condition, and returns how many.
func (t Table) update(ctx context.Context, ids []int64, set, where string, args ...any) (int64, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	return t.engine.Write(ctx, fmt.Sprintf(t.syntax.UpdateByID, t.name)+" SET "+set+" WHERE "+idIn(ids)+" AND "+where, args...)
}

func (t Table) delete(ctx context.Context, ids []int64, where string) (int64, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	return t.engine.Write(ctx, fmt.Sprintf(t.syntax.DeleteByID, t.name)+" WHERE "+idIn(ids)+" AND "+where)
}

// useIndex pins a read to the index with the given suffix, or to the primary key for "".
func (t Table) useIndex(suffix string) string {
	switch {
	case t.syntax.UseIndex == "":
		return ""
	case suffix == "":
		return fmt.Sprintf(t.syntax.UseIndex, "PRIMARY")
	}
	return fmt.Sprintf(t.syntax.UseIndex, dialect.Unqualified(t.name)+suffix)
}

func idIn(ids []int64) string {
	out := []byte("id IN (")
	for _, id := range slices.Sorted(slices.Values(ids)) {
		out = append(strconv.AppendInt(out, id, 10), ',')
	}
	out[len(out)-1] = ')'
	return string(out)
}

func millis(d time.Duration) int64 { return d.Milliseconds() }
