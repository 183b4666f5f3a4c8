package dbconn

import (
	"context"
	"database/sql"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// turns makes callers wait for a full database/sql pool outside it.
//
// If a connection closes while a caller waits inside, database/sql opens the next on its one
// goroutine for that, under a context that never ends. A frozen server can hold that goroutine
// for good, and each later connection that is left to it keeps its place in the pool, until none
// is free. A caller that finds a free place connects by itself, under its own context.
type turns struct {
	db   *sql.DB
	pool *semaphore.Weighted
}

// wholePool is shared out among the turns, so that they follow a change of the pool's limit.
const wholePool = math.MaxInt64 / 2

func newTurns(db *sql.DB) turns { return turns{db, semaphore.NewWeighted(wholePool)} }

// take waits for a turn. end may be called more than once.
func (t turns) take(ctx context.Context) (end func(), err error) {
	limit := t.db.Stats().MaxOpenConnections
	if limit == 0 {
		return func() {}, nil
	}
	part := wholePool / int64(limit)
	if err := t.pool.Acquire(ctx, part); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { t.pool.Release(part) }), nil
}
