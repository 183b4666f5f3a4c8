package main

import (
	"context"
	"errors"

	"github.com/oncemill/oncemill/middleware"
)

// runIdle measures what the machinery for waiting messages costs while nothing waits.
func runIdle(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.backend)
	if err != nil {
		return err
	}
	st, err := db.store(ctx, "", nil)
	if err != nil {
		return err
	}
	pair := func(name string, cfg middleware.Config, window, first int) comparison {
		side := func(how string, bare bool) *side {
			s := service{db: db, store: st, cfg: cfg, bare: bare}
			return j.backlogSide(name+", "+how, first, func(ctx context.Context, n int) (sample, error) { return s.drain(ctx, window, n) })
		}
		return comparison{name, side("Install", false), side("Middleware", true)}
	}
	return j.compare(ctx,
		pair("guard-idle", middleware.Config{}, defaultWindow, 1000),
		pair("group-idle", middleware.Config{GroupSize: j.groupSize}, j.window, 4000))
}

// drain times n orders from a full in-process topic to the ledger.
func (s service) drain(ctx context.Context, window, n int) (_ sample, err error) {
	if s, err = s.inMemory(ctx, window); err != nil {
		return sample{}, err
	}
	defer func() { err = errors.Join(err, s.broker.Close()) }()
	sent, t := s.db.job.orders.take(n), newBacklogTimer(n)
	if err := fillTopic(s.broker, bizType, sent); err != nil {
		return sample{}, err
	}
	stop, err := s.start(ctx, bizType, t)
	if err != nil {
		return sample{}, err
	}
	got, err := t.wait(ctx)
	if err := errors.Join(err, stop()); err != nil {
		return got, err
	}
	return got, s.db.settle(ctx, sent, ourRecords)
}
