package engine

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Tx is a transaction that the store owns, on a connection of its own.
type Tx struct {
	engine       *Engine
	conn         dbconn.Conn
	tx           dbconn.Tx
	ctx          context.Context // it lives exactly as long as the transaction
	cancel       context.CancelCauseFunc
	endTurn      func() // lets the next writer in, where the database takes one at a time
	protection   dialect.Protection
	receipt      dialect.Receipt
	token        int64
	killer       killer
	queue        queue
	restsOnReads atomic.Bool
	// ended is set once we have asked for a commit or a rollback.
	ended atomic.Bool
	// tainted is set if the connection's state is unknown.
	tainted bool
	// autocommitOff is when the session's autocommit was switched off, or zero if it is on.
	autocommitOff time.Time

	mu          sync.Mutex
	afterCommit []func()
}

// begin must be followed by close. It borrows a connection, unless it is given a session.
func (e *Engine) begin(ctx context.Context, level sql.IsolationLevel, given database.Session) (*Tx, error) {
	endTurn, err := e.db.TakeTurn(ctx)
	if err != nil {
		return nil, err
	}
	t := &Tx{engine: e, endTurn: endTurn, token: rand.Int64() | 1, conn: given.Conn, autocommitOff: given.AutocommitOff}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	if t.conn == nil {
		t.conn, err = e.db.Pool().Acquire(t.ctx)
	}
	if err == nil {
		t.tx, err = t.conn.Begin(t.ctx, level)
	}
	if err == nil {
		err = t.killWhenAbandoned()
	}
	if err != nil {
		err = t.cause(err)
		t.tainted = true
		t.close()
		return nil, err
	}
	t.queue.conn = t.conn
	return t, nil
}

// Native is the database client's own transaction.
func (t *Tx) Native() any { return t.tx.Native() }

// Token is random, never 0, and stored in each record that the transaction claims.
func (t *Tx) Token() int64 { return t.token }

// Engine is the store that the transaction belongs to.
func (t *Tx) Engine() *Engine { return t.engine }

// Abort frees the transaction's locks without waiting for the handler.
func (t *Tx) Abort(cause error) {
	t.cancel(cause)
	t.endTurn()
}

// AfterCommit has f called if the transaction commits. f must not block.
func (t *Tx) AfterCommit(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.afterCommit = append(t.afterCommit, f)
}

// cause explains an error that is only the echo of an abort.
func (t *Tx) cause(err error) error {
	if cause := context.Cause(t.ctx); cause != nil && !errors.Is(err, cause) {
		if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, dbconn.ErrTxDone) {
			return cause
		}
		return errors.Join(cause, err)
	}
	return err
}

// protect sets the transaction up so that verify can tell whether a handler has ended it.
func (t *Tx) protect(mark string) (err error) {
	db := t.engine.db
	if off := db.Syntax().AutocommitOff; off != "" && t.autocommitOff.IsZero() {
		t.autocommitOff = time.Now()
		_, err = t.tx.Exec(t.ctx, off)
	}
	if err == nil {
		t.protection, err = db.Dialect().Protect(t.ctx, t.conn, t.tx, mark, t.token)
	}
	if err != nil {
		t.tainted = true
	}
	if mark == "" {
		t.receipt = t.protection.Receipt
	}
	return err
}

// run does the work and what it has queued. If the server is replaced meanwhile, the transaction is aborted.
func (t *Tx) run(work Work, fresh []int) error {
	if server := t.engine.db.Server(); server != nil {
		label, receipt := t.killer.label, t.receipt
		isAnother := func(ctx context.Context, q dbconn.Querier) (bool, error) {
			return server.IsAnother(ctx, q, label, receipt)
		}
		defer dbconn.Escort(t.conn, isAnother, t.Abort)()
	}
	return t.closeQueue(work(t.ctx, t, fresh))
}

func (t *Tx) commit() error {
	t.ended.Store(true)
	if !t.spareSession() { // a commit that is under way is left to finish
		t.tainted = true
		return context.Cause(t.ctx)
	}
	if err := t.tx.Commit(t.ctx); err != nil {
		if t.tainted = true; errors.Is(err, dbconn.ErrSilent) {
			t.killAfterAll(err) // the COMMIT may never have arrived
		}
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.afterCommit {
		f()
	}
	return nil
}

// commitConfirmed returns nil only once a failover cannot undo the commit.
func (t *Tx) commitConfirmed() error {
	server := t.engine.db.Server()
	if server == nil {
		return t.commit()
	}
	left, err := server.Commit(t.conn, t.receipt, t.commit)
	if err != nil {
		return err
	}
	if t.restsOnReads.Load() && left.Settled { // it may have written nothing, and so not waited
		left = t.receipt
	}
	return t.confirm(left)
}

// maxSessionAge bounds how long a connection stays out of the pool, which is where its
// lifetime is enforced.
const maxSessionAge = time.Second

// passSession gives the connection of a transaction that has committed to a message that
// is waiting for one. That saves the round trips which switch autocommit on and off again.
func (t *Tx) passSession() {
	e := t.engine
	if t.autocommitOff.IsZero() || t.tainted || time.Since(t.autocommitOff) > maxSessionAge {
		return
	}
	var fit bool
	if t.conn, fit = dbconn.Renew(t.conn); !fit {
		t.tainted = true
	} else if e.messages.Pass(e.db.Pool(), database.Session{Conn: t.conn, AutocommitOff: t.autocommitOff}) {
		t.conn, t.autocommitOff = nil, time.Time{}
	}
}

// end rolls back unless the transaction has ended, and restores the session. It
// may be called more than once.
func (t *Tx) end() {
	if !t.ended.Swap(true) && t.tx != nil {
		_ = t.closeQueue(ErrNoTx) // as after a panic
		if t.tx.Rollback(t.ctx) != nil {
			// The driver may be rolling back on another goroutine, or not at all.
			// Restoring autocommit now could commit the handler's writes.
			t.tainted = true
			t.cancel(errConnectionLost) // which has the session killed
		} else if !t.spareSession() {
			t.tainted = true
		}
	}
	if restore := t.protection.Restore; restore != nil && !t.tainted {
		t.protection.Restore, t.tainted = nil, restore(t.ctx) != nil
	}
	if !t.autocommitOff.IsZero() && !t.tainted {
		_, err := t.conn.Exec(t.ctx, t.engine.db.Syntax().AutocommitOn)
		t.autocommitOff, t.tainted = time.Time{}, err != nil
	}
}

// close ends the transaction and gives up the connection. It may be called more than once.
func (t *Tx) close() {
	if t.end(); t.conn != nil {
		if t.tainted {
			t.conn.Discard()
		} else {
			t.conn.Release()
		}
		t.conn = nil
		t.awaitKill() // only now, as the kill may need this place in the pool
	}
	t.Abort(context.Canceled)
}
