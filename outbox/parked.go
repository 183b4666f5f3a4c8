package outbox

import (
	"context"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/store"
)

// Parked lists the rows that the broker refused. Each holds up the later
// messages of its key until it is retried or discarded.
func (o *Outbox) Parked(ctx context.Context, f store.Filter) ([]store.Parked, error) {
	rows, err := o.table.ListParked(ctx, engine.Filter(f))
	if err != nil {
		return nil, err
	}
	list := make([]store.Parked, len(rows))
	for i, row := range rows {
		list[i] = store.Parked(row)
	}
	return list, nil
}

// Retry gives a parked row back to the relay, with all its attempts. It
// returns [store.ErrNotFound] if no parked row has that id.
func (o *Outbox) Retry(ctx context.Context, id int64) error {
	defer o.bell.ringCommitted()
	return o.table.Retry(ctx, id)
}

// Discard removes a parked row unpublished, which frees the rest of its key. It
// returns [store.ErrNotFound] if no parked row has that id.
func (o *Outbox) Discard(ctx context.Context, id int64) error {
	defer o.bell.ringCommitted()
	return o.table.Discard(ctx, id)
}
