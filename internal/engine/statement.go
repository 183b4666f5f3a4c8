package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Exec runs a statement written with ? placeholders.
func (e *Engine) Exec(ctx context.Context, x dbconn.Execer, query string, args ...any) (int64, error) {
	query, args = e.dialect.Bind(query, args)
	return x.Exec(ctx, query, args...)
}

// Query reads with a statement written with ? placeholders.
func (e *Engine) Query(ctx context.Context, q dbconn.Querier, each func(dbconn.Scan) error, query string, args ...any) error {
	query, args = e.dialect.Bind(query, args)
	return q.Query(ctx, each, query, args...)
}

// Maintain runs one INSERT, UPDATE or DELETE that commits by itself and locks only
// the rows it changes. A process that is paused therefore holds no lock. Once it
// has returned nil, a failover cannot undo it or any commit that came before.
func (e *Engine) Maintain(ctx context.Context, query string, args ...any) (int64, error) {
	for try := 1; ; try++ {
		n, err := e.maintainOnce(ctx, query, args)
		again := e.dialect.Classify(err) == dialect.Conflict || (errors.Is(err, dbconn.ErrReadOnly) && try < maxCuts)
		if !again || try == maxTries || !pause(ctx, try) {
			return n, err
		}
	}
}

func (e *Engine) maintainOnce(ctx context.Context, query string, args []any) (n int64, err error) {
	leave, err := e.takeTurn(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	if e.server == nil {
		return e.Exec(ctx, e.pool, query, args...)
	}
	query, args = e.dialect.Bind(query, args)
	err = e.withConn(ctx, func(conn dbconn.Conn) error {
		if e.syntax.NoGapLocks != "" {
			if _, err := conn.Exec(ctx, e.syntax.NoGapLocks); err != nil {
				return err
			}
		}
		changed, receipt, err := e.server.Write(ctx, conn, query, args)
		if err == nil {
			err = e.confirm(ctx, conn, receipt)
		}
		if err == nil {
			n = changed
		}
		return err
	})
	return n, err
}

// withConn lends f a connection, and closes it if f fails: a setting may still be
// waiting there for a transaction.
func (e *Engine) withConn(ctx context.Context, f func(dbconn.Conn) error) error {
	if err := e.statements.enter(ctx, e.pool); err != nil {
		return err
	}
	defer e.statements.leave(e.pool)
	conn, err := e.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	giveBack := conn.Discard
	defer func() { giveBack() }()
	if err = f(conn); err == nil {
		giveBack = conn.Release
	}
	return err
}

// takeTurn waits until this process has no other writer, if the database needs
// that. Its own busy handler polls, and can starve a writer. leave may be
// called more than once.
func (e *Engine) takeTurn(ctx context.Context) (leave func(), err error) {
	if e.writer == nil {
		return func() {}, nil
	}
	select {
	case e.writer <- struct{}{}:
		return sync.OnceFunc(func() { <-e.writer }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// maxTries bounds how often work is repeated after deadlocks and lost connections.
const maxTries = 12

func pause(ctx context.Context, try int) bool {
	return backoff.Sleep(ctx, backoff.Delay(try, time.Millisecond, 250*time.Millisecond))
}
