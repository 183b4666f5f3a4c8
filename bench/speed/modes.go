package main

import (
	"context"

	"github.com/oncemill/oncemill/middleware"
)

// runModes compares the guard's three modes with hand-written transactions.
func runModes(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.backend)
	if err != nil {
		return err
	}
	st, err := db.store(ctx, "", nil)
	if err != nil {
		return err
	}
	toGuard, err := j.guarded(ctx, st, middleware.Config{}, db.addEntry)
	if err != nil {
		return err
	}
	toGroup, err := j.guarded(ctx, st, middleware.Config{GroupSize: j.groupSize}, db.addEntry)
	if err != nil {
		return err
	}
	toBatch, err := j.batched(ctx, st, db.addEntries)
	if err != nil {
		return err
	}
	ours := []string{ourRecords}
	guard := load{db: db, inFlight: workers, to: toGuard, emptied: ours}.side("default guard")
	group := load{db: db, inFlight: j.window, to: toGroup, emptied: ours}.side("group commit")
	batch := load{db: db, inFlight: j.window, to: toBatch, emptied: ours}.side("batch handler")
	textbook := load{db: db, inFlight: workers, to: db.textbook(db.addEntry), emptied: []string{textbookRecords}}.side("textbook")
	unguarded := load{db: db, inFlight: workers, to: db.unguarded(db.addEntry), unguarded: true}.side("unguarded")
	return j.compare(ctx,
		comparison{"guard", guard, textbook},
		comparison{"group", group, textbook},
		comparison{"group-vs-unguarded", group, unguarded},
		comparison{"batch", batch, textbook})
}
