package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
)

const (
	// poisonBacklog is fixed, and has three times as many bad orders as the window has
	// places. In a shorter backlog they could all sit in the window and hold nothing up.
	poisonBacklog = 10_000
	// poisonEvery makes 2% of the orders bad.
	poisonEvery = 50

	waitingTable, letterTable = "waiting_message", "dead_letter"
)

// runPoison compares how fast healthy orders leave a full topic with and without bad ones among them.
func runPoison(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.db)
	if err != nil {
		return err
	}
	st, err := db.store(ctx, "", nil)
	if err != nil {
		return err
	}
	b, err := j.openBroker(ctx, defaultWindow, 0)
	if err != nil {
		return err
	}
	s := service{db: db, store: st, broker: b.Broker}
	side := func(name string, poisoned bool) *side {
		return &side{name: name, round: func(ctx context.Context, _ time.Duration) (sample, error) {
			topic, err := b.newTopic(ctx)
			if err != nil {
				return sample{}, err
			}
			sent := j.orders.take(j.scaled(poisonBacklog))
			for i := workers; poisoned && i < len(sent); i += poisonEvery {
				sent[i] = badPrefix + sent[i]
			}
			return s.drainAround(ctx, topic, sent)
		}}
	}
	return j.compare(ctx, comparison{"poison", side("2% failing", true), side("clean", false)})
}

// drainAround times the healthy orders among sent. It then requires the others to be kept in the database.
func (s service) drainAround(ctx context.Context, topic string, sent []string) (sample, error) {
	if err := fillTopic(s.broker, topic, sent); err != nil {
		return sample{}, err
	}
	healthy := slices.DeleteFunc(slices.Clone(sent), isBad)
	t := newBacklogTimer(len(healthy))
	stop, err := s.start(ctx, topic, t)
	if err != nil {
		return sample{}, err
	}
	got, err := t.wait(ctx)
	if err == nil {
		err = s.db.awaitKept(ctx, "", len(sent)-len(healthy))
	}
	if err := errors.Join(err, stop()); err != nil {
		return got, err
	}
	return got, s.db.settle(ctx, healthy, ourRecords, waitingTable, letterTable)
}

// awaitKept returns once want messages are waiting rows or dead letters, and an errLedger if ctx runs out first.
func (db *database) awaitKept(ctx context.Context, prefix string, want int) error {
	query := "SELECT (SELECT COUNT(*) FROM " + prefix + waitingTable + ") + (SELECT COUNT(*) FROM " + prefix + letterTable + ")"
	for kept := 0; ; backoff.Sleep(ctx, 50*time.Millisecond) {
		err := db.QueryRowContext(ctx, query).Scan(&kept)
		switch {
		case kept > want, errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("%w: of %d bad orders, %d are waiting or parked", errLedger, want, kept)
		case err != nil, kept == want:
			return err
		}
	}
}
