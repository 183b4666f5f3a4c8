package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/rediscache"
)

// defaultWindow is the adapters' default for messages in flight.
const defaultWindow = 64

// runCached delivers nothing but orders that have been applied already.
func runCached(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.backend)
	if err != nil {
		return err
	}
	cache, err := j.openCache(ctx)
	if err != nil {
		return err
	}
	var hits, misses atomic.Int64
	st, err := db.store(ctx, "", func(_ context.Context, e oncemill.Event) {
		switch e.Kind {
		case oncemill.EventCachedDuplicate:
			hits.Add(1)
		case oncemill.EventDuplicate:
			misses.Add(1)
		}
	})
	if err != nil {
		return err
	}
	toCached, err := j.guarded(ctx, st, middleware.Config{Cache: cache}, db.addEntry)
	if err != nil {
		return err
	}
	toTextbook := db.textbook(db.addEntry)

	ours, theirs := j.orders.take(j.scaled(1000)), j.orders.take(j.scaled(1000))
	if err := errors.Join(deliverAll(ctx, workers, toCached, ours), deliverAll(ctx, workers, toTextbook, theirs)); err != nil {
		return err
	}
	repeats := func(name string, inFlight int, to deliver, ids []string) *side {
		var turn atomic.Uint64
		again := func() string { return ids[turn.Add(1)%uint64(len(ids))] }
		return &side{name: name, round: func(ctx context.Context, d time.Duration) (sample, error) {
			_, got, err := drive(ctx, inFlight, to, until(after(d), again))
			if err != nil {
				return got, err
			}
			return got, db.checkLedger(ctx, slices.Concat(ours, theirs))
		}}
	}
	c := comparison{"cached", repeats("Redis in front", defaultWindow, toCached, ours), repeats("textbook", workers, toTextbook, theirs)}
	if err := j.alternate(ctx, c.ours, c.baseline); err != nil {
		return err
	}
	r := c.result()
	r.Note = fmt.Sprintf("Redis answered %.1f%%", 100*float64(hits.Load())/float64(hits.Load()+misses.Load()))
	j.report(r)
	return nil
}

func (j *job) openCache(ctx context.Context) (*rediscache.Cache, error) {
	url, err := serverURL(services.Redis)
	if err != nil {
		return nil, err
	}
	opts, err := redis.ParseURL(url)
	if err != nil {
		// The parser's own error may quote the password.
		return nil, fmt.Errorf("%s is not a Redis URL", services.Redis.Variable())
	}
	client := redis.NewClient(opts)
	j.closeLater(client)
	// The guard would work without Redis, and the figure would be of something else.
	if err := client.Ping(ctx).Err(); err != nil {
		return nil, fmt.Errorf("reach Redis: %w", err)
	}
	return rediscache.New(client, rediscache.Config{Prefix: freshName() + ":"})
}
