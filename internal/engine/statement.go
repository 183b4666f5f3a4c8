package engine

import (
	"context"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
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

// Maintain runs one statement that commits by itself and locks only the rows
// it changes. A process that is paused therefore holds no lock.
func (e *Engine) Maintain(ctx context.Context, query string, args ...any) (int64, error) {
	for try := 1; ; try++ {
		n, err := e.maintainOnce(ctx, query, args)
		if err == nil || try == maxTries || e.dialect.Classify(err) != dialect.Conflict || !pause(ctx, try) {
			return n, err
		}
	}
}

func (e *Engine) maintainOnce(ctx context.Context, query string, args []any) (int64, error) {
	leave, err := e.takeTurn(ctx)
	if err != nil {
		return 0, err
	}
	defer leave()
	if e.syntax.NoGapLocks == "" {
		return e.Exec(ctx, e.pool, query, args...)
	}
	conn, err := e.pool.Acquire(ctx)
	if err != nil {
		return 0, err
	}
	var n int64
	if _, err = conn.Exec(ctx, e.syntax.NoGapLocks); err == nil {
		n, err = e.Exec(ctx, conn, query, args...)
	}
	if err != nil {
		conn.Discard() // the setting may still be waiting for a transaction
		return 0, err
	}
	conn.Release()
	return n, nil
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
