package engine

import (
	"context"
	"database/sql"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/tables"
)

const (
	pruneChunk = 500
	// pruneRest is how many times as long as a chunk took the pruner then rests,
	// so that it takes a fixed share of the database however busy that is.
	pruneRest = 4
)

// Prune removes the records older than age, but for those with a dead letter or a
// waiting row. It returns how many, even with an error. The history of that age goes too.
func (e *Engine) Prune(ctx context.Context, age time.Duration, archive bool) (int64, error) {
	now, err := e.Now(ctx)
	if err != nil {
		return 0, err
	}
	chunk := tables.PruneChunk{Before: now.Add(-age), Limit: pruneChunk, Archive: archive}
	// First, so that reconciling never takes a record that is gone for a message that was lost.
	if err := e.tables.Evidence.NotePruning(ctx, chunk.Before); err != nil {
		return 0, err
	}
	var total int64
	for shard := range e.tables.Records.Shards() {
		chunk.Shard = shard
		for conflicts := 0; ; {
			start := time.Now()
			n, err := e.pruneChunk(ctx, chunk)
			if err != nil {
				if conflicts++; conflicts < database.MaxTries && e.classOf(err) == dialect.Conflict && database.Pause(ctx, conflicts) {
					continue
				}
				return total, err
			}
			if total, conflicts = total+n, 0; n > 0 {
				e.Observe(ctx, oncemill.Event{Kind: oncemill.EventPruned, Count: int(n), Duration: time.Since(start)})
			}
			if n < pruneChunk {
				break
			}
			if !backoff.Sleep(ctx, pruneRest*time.Since(start)) {
				return total, ctx.Err()
			}
		}
	}
	return total, e.pruneHistory(ctx, chunk.Before)
}

func (e *Engine) pruneHistory(ctx context.Context, before time.Time) error {
	for {
		start := time.Now()
		if n, err := e.tables.History.Prune(ctx, before, pruneChunk); err != nil || n < pruneChunk {
			return err
		}
		if !backoff.Sleep(ctx, pruneRest*time.Since(start)) {
			return ctx.Err()
		}
	}
}

// pruneChunk runs at READ COMMITTED, which locks no gap that a new claim needs.
func (e *Engine) pruneChunk(ctx context.Context, chunk tables.PruneChunk) (int64, error) {
	t, err := e.begin(ctx, sql.LevelReadCommitted, database.Session{})
	if err != nil {
		return 0, err
	}
	defer t.close()
	n, err := e.tables.Records.Prune(t.ctx, t.tx, chunk)
	if err != nil {
		return 0, err
	}
	return n, t.commit()
}
