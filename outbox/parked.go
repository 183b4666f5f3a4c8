package outbox

import (
	"context"

	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/store"
)

// Parked lists the rows that the broker refused. Each holds up the later
// messages of its key until it is retried or discarded.
func (o *Outbox) Parked(ctx context.Context, f store.Filter) ([]store.Parked, error) {
	if f.Consumer != "" {
		return []store.Parked{}, nil // an outbox row belongs to no consumer
	}
	limit, err := tables.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	filter := tables.Filter{BizID: f.BizID, Topic: f.Topic, After: tables.Ref{Source: tables.FromOutbox, ID: f.AfterID}}
	rows, err := o.table.Parked.List(ctx, filter, tables.Whole, limit)
	if err != nil {
		return nil, err
	}
	list := make([]store.Parked, len(rows))
	for i, k := range rows {
		row := tables.ParkedRow(&k)
		msg, _ := row.Message() // unreadable metadata may be why the row was parked
		k.Key.ExecuteTime, _ = wire.ExecuteTime(msg.Metadata)
		list[i] = store.Parked{ID: row.ID, Key: k.Key, Topic: k.Topic, Message: msg, Error: k.Error, Attempts: k.Attempts, ParkedAt: k.ParkedAt}
	}
	return list, nil
}

// Retry gives a parked row back to the relay, with all its attempts. It
// returns [store.ErrNotFound] if no parked row has that id.
func (o *Outbox) Retry(ctx context.Context, id int64) error {
	defer o.waker.RowsCommitted()
	return kept.Of(o.engine).Do(ctx, kept.Replay, tables.Ref{Source: tables.FromOutbox, ID: id})
}

// Discard removes a parked row unpublished, which frees the rest of its key. It
// returns [store.ErrNotFound] if no parked row has that id.
func (o *Outbox) Discard(ctx context.Context, id int64) error {
	defer o.waker.RowsCommitted()
	return kept.Of(o.engine).Do(ctx, kept.Discard, tables.Ref{Source: tables.FromOutbox, ID: id})
}
