package outbox

import (
	"context"
	"time"
)

// Stats is the state of an outbox at one moment.
type Stats struct {
	// Pending counts the rows that are due and not yet confirmed, Delayed those
	// that are not yet due, and Parked those that the broker refused.
	Pending, Delayed, Parked int64
	// OldestDue is how long the oldest pending row has waited, or 0.
	OldestDue time.Duration
}

// Stats counts the rows. It reads the whole table, which is small unless
// messages are delayed or the broker is down.
func (o *Outbox) Stats(ctx context.Context) (Stats, error) {
	s, err := o.table.Stats(ctx)
	return Stats(s), err
}
