package dbconn

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// ErrReplaced means that a transaction was given up before its commit, and another try may succeed at once.
var ErrReplaced = errors.New("the transaction's database server has been replaced, as in a failover")

// Escort watches over a transaction while it is in the user's hands, until stop is called.
//
// The pool does not see the user's statements, and they may rightly take long. But on a primary that is frozen or
// cut off, one waits for ever. So once the work is slow, the pool now and then calls isAnother on a new connection.
// If that finds another server than the transaction's, which takes writes, abort is called with [ErrReplaced].
func Escort(conn Conn, isAnother func(context.Context, Querier) (bool, error), abort func(error)) (stop func()) {
	l, ok := conn.(*loan)
	if !ok {
		return func() {}
	}
	start := time.Now()
	ctx, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(2*Patience, func() {
		for !l.pool.leadsToAnother(ctx, isAnother) || ctx.Err() != nil {
			select {
			case <-time.After(2 * Patience):
			case <-ctx.Done():
				return
			}
		}
		l.pool.log.WarnContext(ctx, "gave up a transaction", "error", ErrReplaced, "waited", time.Since(start).Round(time.Second))
		abort(ErrReplaced)
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

// leadsToAnother is false when in doubt. It asks in a transaction, which a proxy that splits off reads sends to the primary.
func (w *watched) leadsToAnother(ctx context.Context, isAnother func(context.Context, Querier) (bool, error)) bool {
	if due(&w.emptied, Patience) {
		w.closeIdle(ctx)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Patience)
	defer cancel()
	raw, err := w.Pool.Acquire(ctx)
	if err != nil {
		return false
	}
	conn := newLoan(w, raw)
	tx, err := conn.Begin(ctx, sql.LevelDefault)
	defer func() {
		if tx != nil && tx.Rollback(ctx) == nil {
			conn.Release()
		} else {
			conn.Discard()
		}
	}()
	if err != nil {
		return false
	}
	if readOnly, err := w.prober.ReadOnly(ctx, tx); readOnly || err != nil {
		return false
	}
	another, err := isAnother(ctx, tx)
	return another && err == nil
}
