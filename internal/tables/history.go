package tables

import (
	"context"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database"
)

// History is the oncemill_history table: what leaves no other row behind, such as a failed
// attempt or a discard.
type History struct {
	db  *database.DB
	sql struct{ add string }
}

// HistoryKind says what happened. The values are stored.
type HistoryKind string

// The kinds.
const (
	HistoryFailed       HistoryKind = "failed"
	HistoryParked       HistoryKind = "parked"
	HistoryReplayed     HistoryKind = "replayed"
	HistoryDiscarded    HistoryKind = "discarded"
	HistoryAppliedAsNew HistoryKind = "applied as new"
	HistoryErased       HistoryKind = "erased"
	HistoryPaused       HistoryKind = "paused"
	HistoryResumed      HistoryKind = "resumed"
)

// HistoryEntry is one row. Key has only its Consumer for a pause or a resume, and no
// Consumer for an outbox row.
type HistoryEntry struct {
	Kind          HistoryKind
	Key           oncemill.Key
	Topic, Detail string
}

type actorKey struct{}

// WithActor names the person on whose behalf ctx acts. The history stores that name.
func WithActor(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

func newHistory(db *database.DB) *History {
	t, render := &History{db: db}, renderer(db, db.Layout().History())
	t.sql.add = render(`
		INSERT INTO {{table}} (happened_at, kind, consumer, topic, biz_type, biz_id, execute_time, actor, detail)
		VALUES ({{millis now}}, ?, ?, ?, ?, ?, ?, ?, ?)`)
	return t
}

// Add stores e, under the name from [WithActor].
func (t *History) Add(ctx context.Context, e HistoryEntry) error {
	actor, _ := ctx.Value(actorKey{}).(string)
	_, err := t.db.Write(ctx, t.sql.add, []byte(e.Kind), []byte(e.Key.Consumer), []byte(e.Topic), []byte(e.Key.BizType), []byte(e.Key.BizID),
		e.Key.ExecuteTime, []byte(actor), []byte(e.Detail))
	return err
}
