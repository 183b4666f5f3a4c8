package engine

import (
	"context"
	"errors"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// This file keeps an ack from resting on a commit that a failover would undo.
// [dialect.Server] says how a database can show such a commit.

var errConnectionLost = errors.New("the connection was lost first")

// RestsOnReads says that the caller will act on what the transaction has read,
// even if it rolls back. It is safe to call from a handler's goroutines.
func (t *Tx) RestsOnReads() { t.restsOnReads.Store(true) }

// confirm ends the transaction, and waits until what it saw or wrote is safe. The
// connection must be the same, as another could be to a new primary.
func (t *Tx) confirm(r dialect.Receipt) error {
	if t.engine.db.Server() == nil || r.Settled {
		return nil
	}
	if t.end(); t.tainted {
		return database.Unconfirmed(t.cause(errConnectionLost))
	}
	err := t.engine.db.Confirm(t.ctx, t.conn, r)
	t.tainted = err != nil
	return err
}

// reader is for reading the records that a claim has met. Its receipt replaces the
// claim's, which dates from before any wait for their transactions.
func (t *Tx) reader() dbconn.Querier {
	if t.engine.db.Server() == nil {
		return t.tx
	}
	return receiptReader{t.tx, t}
}

type receiptReader struct {
	dbconn.Execer
	t *Tx
}

func (r receiptReader) Query(ctx context.Context, each func(dbconn.Scan) error, query string, args ...any) (err error) {
	r.t.receipt, err = r.t.engine.db.Server().Read(ctx, r.t.tx, each, query, args)
	return err
}
