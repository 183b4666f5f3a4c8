package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// This file keeps an ack from resting on a commit that a failover would undo.
// [dialect.Server] says how a database can show such a commit.

var errConnectionLost = errors.New("the connection was lost first")

func (e *Engine) confirm(ctx context.Context, conn dbconn.Conn, r dialect.Receipt) error {
	if e.server == nil || r.Settled {
		return nil
	}
	return unconfirmed(e.server.Confirm(ctx, conn, r, e.opts.Layout.Meta()))
}

// unconfirmedError hides its cause from Classify. The work has committed, so no
// error of the confirmation may pass for a refusal or a conflict of the work.
type unconfirmedError struct{ cause error }

func unconfirmed(err error) error {
	if err == nil {
		return nil
	}
	return unconfirmedError{err}
}

func (e unconfirmedError) Error() string {
	return fmt.Sprint("cannot confirm that a synchronous standby has the commit: ", e.cause)
}

func (e unconfirmedError) Is(target error) bool {
	return !errors.Is(target, dbconn.ErrReadOnly) && errors.Is(e.cause, target)
}

// RestsOnReads says that the caller will act on what the transaction has read,
// even if it rolls back. It is safe to call from a handler's goroutines.
func (t *Tx) RestsOnReads() { t.restsOnReads.Store(true) }

// confirm ends the transaction, and waits until what it saw or wrote is safe. The
// connection must be the same, as another could be to a new primary.
func (t *Tx) confirm(r dialect.Receipt) error {
	if t.engine.server == nil || r.Settled {
		return nil
	}
	if t.end(); t.tainted {
		return unconfirmed(t.cause(errConnectionLost))
	}
	err := t.engine.confirm(t.ctx, t.conn, r)
	t.tainted = err != nil
	return err
}

// reader is for reading the records that a claim has met. Its receipt replaces the
// claim's, which dates from before any wait for their transactions.
func (t *Tx) reader() dbconn.Querier {
	if t.engine.server == nil {
		return t.tx
	}
	return receiptReader{t.tx, t}
}

type receiptReader struct {
	dbconn.Execer
	t *Tx
}

func (r receiptReader) Query(ctx context.Context, each func(dbconn.Scan) error, query string, args ...any) (err error) {
	r.t.receipt, err = r.t.engine.server.Read(ctx, r.t.tx, each, query, args)
	return err
}

// QueryConfirmed is [Engine.Query] for rows that an ack may rest on. If each
// reports that one does, it returns only once a failover cannot undo that row.
func (e *Engine) QueryConfirmed(ctx context.Context, each func(dbconn.Scan) (reliedOn bool, err error), query string, args ...any) error {
	reliedOn := false
	read := func(scan dbconn.Scan) error {
		relied, err := each(scan)
		reliedOn = reliedOn || relied
		return err
	}
	if e.server == nil {
		return e.Query(ctx, e.pool, read, query, args...)
	}
	query, args = e.dialect.Bind(query, args)
	return e.withConn(ctx, func(conn dbconn.Conn) error {
		r, err := e.server.Read(ctx, conn, read, query, args)
		if err != nil || !reliedOn {
			return err
		}
		return e.confirm(ctx, conn, r)
	})
}
