package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// runRecords measures the default guard on full record tables. The smaller one
// is the baseline of large, and is then pruned.
func runRecords(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.backend)
	if err != nil {
		return err
	}
	small, err := db.fullRecords(ctx, "small_", j.scaled(1_000_000), true)
	if err != nil {
		return err
	}
	if j.wants("large") {
		large, err := db.fullRecords(ctx, "large_", j.scaled(10_000_000), false)
		if err != nil {
			return err
		}
		db.flush(ctx, small.table+", "+large.table)
		if err := j.compare(ctx, comparison{"large", large.side("large table"), small.side("small table")}); err != nil {
			return err
		}
	} else {
		db.flush(ctx, small.table)
	}
	if !j.wants("pruning") {
		return nil
	}
	c := comparison{"pruning", &side{name: "pruning", round: small.prunedRound}, small.side("no pruning")}
	if err := j.alternate(ctx, c.ours, c.baseline); err != nil {
		return err
	}
	r := c.result()
	r.Note = fmt.Sprintf("pruned %.0f records/s", float64(small.pruned.Load())/small.prunedFor.Seconds())
	j.report(r)
	return nil
}

// records is the default guard on a table of records that are past their retention.
type records struct {
	load
	store *store.Store
	table string
	size  int
	// shuffled makes the order of age differ from the order of the key, as it
	// does with scattered ids. It slows the fill, and matters only to pruning.
	shuffled bool

	fills     int
	pruned    atomic.Int64
	prunedFor time.Duration
}

func (db *database) fullRecords(ctx context.Context, prefix string, size int, shuffled bool) (*records, error) {
	r := &records{load: load{db: db, inFlight: workers}, table: prefix + ourRecords, size: size, shuffled: shuffled && !db.job.risingIDs}
	var err error
	r.store, err = db.store(ctx, prefix, func(_ context.Context, e oncemill.Event) {
		if e.Kind == oncemill.EventPruned {
			r.pruned.Add(int64(e.Count))
		}
	})
	if err != nil {
		return nil, err
	}
	if r.to, err = db.job.guarded(ctx, r.store, middleware.Config{}, db.addEntry); err != nil {
		return nil, err
	}
	return r, r.refill(ctx)
}

// refill spreads its keys evenly over the range of the scattered ids, under the
// guard's own consumer and type, so that new claims land all over the index.
func (r *records) refill(ctx context.Context) error {
	key, age := "n", "n"
	// The multiplier is a prime above any size, so no two rows get one place. Rows
	// go in as the server stores them: by age in a heap, by key in a clustered index.
	if shuffle := fmt.Sprintf("(n * 2654435761 %% %d)", r.size); r.shuffled && r.db.kind == services.Postgres {
		key = shuffle
	} else if r.shuffled {
		age = shuffle
	}
	id := r.db.hex16(fmt.Sprintf("%s * %d + %d", key, math.MaxInt64/int64(r.size), r.fills))
	r.fills++
	const expired = 100 * 24 * time.Hour
	values := fmt.Sprintf("'%s', '%s', %s, 0, '%[4]s', '%[2]s', '', -1, '%[4]s', n, %s", consumerName, bizType, id, "0123456789abcdef",
		r.db.inMillis(fmt.Sprintf("%s - %d", age, expired.Milliseconds())))
	const columns = "consumer, biz_type, biz_id, execute_time, message_id, topic, msg_partition, msg_offset, fingerprint, token, created_at"
	return r.db.fill(ctx, r.table, columns, values, r.size)
}

// prunedRound times the guard only while the pruner is at work: the round ends
// early if the pruner runs out, and not before it has removed something.
func (r *records) prunedRound(ctx context.Context, d time.Duration) (sample, error) {
	before := r.pruned.Load()
	if left := int64(r.fills*r.size) - before; left < int64(r.size/2) {
		if err := r.refill(ctx); err != nil {
			return sample{}, err
		}
	}
	var ended atomic.Bool
	stop := background(ctx, func(ctx context.Context) error {
		defer ended.Store(true)
		if _, err := r.store.Prune(ctx, store.Retention{}); ctx.Err() == nil {
			return err
		}
		return nil
	})
	timeUp := after(d)
	over := func() bool { return ended.Load() || timeUp() && r.pruned.Load() > before }
	sent, got, err := drive(ctx, r.inFlight, r.to, until(over, r.db.job.orders.next))
	if err := errors.Join(err, stop()); err != nil {
		return got, err
	}
	if r.pruned.Load() == before {
		return got, errors.New("the pruner removed nothing")
	}
	r.prunedFor += got.took
	return got, r.settle(ctx, sent)
}
