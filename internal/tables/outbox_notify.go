package tables

import (
	"context"
	"errors"

	"github.com/oncemill/oncemill/internal/database/dialect"
)

// CanNotify reports whether the database can pass a notification to other processes.
func (t *Outbox) CanNotify() bool {
	_, ok := t.db.Dialect().(dialect.Notifier)
	return ok
}

// Notify tells the processes that [Outbox.Listen] to look at the table.
func (t *Outbox) Notify(ctx context.Context) error {
	notifier, ok := t.db.Dialect().(dialect.Notifier)
	if !ok {
		return errors.ErrUnsupported
	}
	return notifier.Notify(ctx, t.db.Pool(), t.channel())
}

// Listen calls notified for each notification, until ctx ends or the connection
// fails. It returns [errors.ErrUnsupported] if trying again cannot help.
func (t *Outbox) Listen(ctx context.Context, notified func()) error {
	notifier, ok := t.db.Dialect().(dialect.Notifier)
	if !ok {
		return errors.ErrUnsupported
	}
	return notifier.Listen(ctx, t.db.Pool(), t.channel(), notified)
}

// channel has no schema in its name, which must be short and the same in every build.
func (t *Outbox) channel() string { return dialect.Unqualified(t.name) }
