package dbconn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"
)

// FromDB adapts a database/sql pool.
func FromDB(db *sql.DB) Pool { return stdPool{db, newTurns(db)} }

// StdExecer is the write half of *sql.Tx and of its wrappers.
type StdExecer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// FromExecer adapts a transaction that the caller owns.
func FromExecer(x StdExecer) Execer { return stdExecer{x} }

type stdExecer struct{ x StdExecer }

func (s stdExecer) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	res, err := s.x.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return res.RowsAffected()
}

// StdQuerier also has the read half.
type StdQuerier interface {
	StdExecer
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// FromQuerier adapts a transaction that the caller owns, for reading too.
func FromQuerier(q StdQuerier) Querier { return stdQuerier{q} }

type stdQuerier struct{ q StdQuerier }

func (s stdQuerier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	return stdExecer{s.q}.Exec(ctx, query, args...)
}

func (s stdQuerier) Query(ctx context.Context, each func(Scan) error, query string, args ...any) error {
	rows, err := s.q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := each(rows.Scan); err != nil {
			return err
		}
	}
	return rows.Err()
}

type stdPool struct {
	db    *sql.DB
	turns turns
}

func (p stdPool) Acquire(ctx context.Context) (Conn, error) {
	end, err := p.turns.take(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := p.db.Conn(ctx)
	if err != nil {
		end()
		return nil, err
	}
	return stdConn{stdQuerier{conn}, conn, end}, nil
}

func (p stdPool) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	end, err := p.turns.take(ctx)
	if err != nil {
		return 0, err
	}
	defer end()
	return stdQuerier{p.db}.Exec(ctx, query, args...)
}

func (p stdPool) Query(ctx context.Context, each func(Scan) error, query string, args ...any) error {
	end, err := p.turns.take(ctx)
	if err != nil {
		return err
	}
	defer end()
	return stdQuerier{p.db}.Query(ctx, each, query, args...)
}

func (p stdPool) Stats() Stats {
	s := p.db.Stats()
	return Stats{Limit: s.MaxOpenConnections, Idle: s.Idle, InUse: s.InUse}
}

type stdConn struct {
	stdQuerier
	conn    *sql.Conn
	endTurn func()
}

// closingTime is how long a connection that was closed keeps its turn. A cancelled transaction
// closes it from another goroutine, and database/sql does not say when its place is free.
const closingTime = 50 * time.Millisecond

func (c stdConn) Begin(ctx context.Context, level sql.IsolationLevel) (Tx, error) {
	tx, err := c.conn.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return nil, err
	}
	return stdTx{stdQuerier{tx}, tx}, nil
}

// Raw is the only call that may meet the end of a cancelled transaction, which
// closes the connection from another goroutine. database/sql checks for a closed
// connection before it takes its lock, and panics if the close falls between
// the two. That is before f is called, and leaves nothing to release.
func (c stdConn) Raw(f func(any) error) (err error) {
	called := false
	defer func() {
		if !called && recover() != nil {
			err = sql.ErrConnDone
		}
	}()
	return c.conn.Raw(func(driverConn any) error {
		called = true
		return f(driverConn)
	})
}

func (c stdConn) Release() {
	if c.conn.Close() == nil {
		c.endTurn()
	} else {
		time.AfterFunc(closingTime, c.endTurn)
	}
}

// Discard uses the one way that database/sql has to close a pooled connection.
func (c stdConn) Discard() {
	_ = c.Raw(func(any) error { return driver.ErrBadConn })
	time.AfterFunc(closingTime, c.endTurn)
}

type stdTx struct {
	stdQuerier
	tx *sql.Tx
}

func (t stdTx) Commit(context.Context) error   { return t.tx.Commit() }
func (t stdTx) Rollback(context.Context) error { return t.tx.Rollback() }
func (t stdTx) Native() any                    { return t.tx }
