//go:build linux

package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

const (
	// workerVariable holds a worker's spec, which keeps passwords off its command line.
	workerVariable = "ONCEMILL_CRASH_WORKER"
	// boardDescriptor is the first file that a child inherits after the standard three.
	boardDescriptor = 3
	// exitCannotStart means that a fault met the worker before it was ready.
	exitCannotStart = 75
	// exitFatalOrder means that a planted order ended the worker, and exitShutDown that SIGTERM did.
	exitFatalOrder, exitShutDown = 76, 77

	poolSize = 16
)

// spec is all that a worker is told.
type spec struct {
	// Slot says which worker this is, and Life how many came before it there.
	Slot, Life int
	Plan       plan
	Names      names
	Brokers    map[string]brokerRoute
	DB         string
	Guard      string
	Cache      string
	Lease      time.Duration
	Attempts   int
	Verbose    bool
	// Switch is set for a process that has no slot, and only moves this stage's topic.
	Switch stage
}

func (s spec) name() string {
	if s.Switch != "" {
		return "switch-" + string(s.Switch)
	}
	return slotName(s.Slot)
}

// worker is a producer, a relay or a consumer. It runs until it is killed.
type worker struct {
	spec
	board *board
	log   *slog.Logger
	db    *sql.DB
	store *store.Store
	box   *outbox.Outbox

	plantings map[int]planting
}

func workerMain(encoded string) int {
	w := &worker{log: slog.Default()}
	err := json.Unmarshal([]byte(encoded), &w.spec)
	if err == nil && w.Switch != "" {
		return switchMain(context.Background(), w.spec)
	}
	if err == nil {
		w.board, err = mapBoard(os.NewFile(boardDescriptor, "board"), w.Plan)
	}
	if err == nil {
		w.log = newLogger(os.Stderr, w.Verbose).With("worker", slotName(w.Slot))
		err = w.run(context.Background())
		if errors.Is(err, errShutDown) {
			return exitShutDown
		}
		if !w.board.slots[w.Slot].ready.Load() {
			w.log.Warn("worker cannot start", "error", err)
			return exitCannotStart
		}
	}
	w.log.Error("worker stopped by itself", "error", err)
	return 1
}

func (w *worker) run(ctx context.Context) error {
	role := roleOf(w.Slot)
	before, after, timeout := nowhere, afterCommit, time.Duration(0)
	if role == roleProducer {
		before, after, timeout = beforeSubmit, afterSubmit, producerTimeout
	}
	db, dialect, err := openWrapped(w.DB, timeout, func(commit func() error) error {
		w.pass(before)
		err := commit()
		if err == nil {
			w.pass(after)
		}
		return err
	})
	if err != nil {
		return err
	}
	w.db = db
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	cfg := store.Config{TablePrefix: string(w.Names), SkipMigrations: true, Logger: w.log, Observer: w.observe}
	if w.store, err = store.New(ctx, db, dialect, cfg); err != nil {
		return err
	}
	if w.box, err = outbox.New(w.store, outbox.Config{}); err != nil {
		return err
	}
	switch role {
	case roleProducer:
		return w.produce(ctx)
	case roleRelay:
		return w.relay(ctx)
	case roleConsumer:
		return w.consume(ctx)
	}
	return errors.New("no such role")
}

func (w *worker) observe(_ context.Context, e oncemill.Event) {
	switch e.Kind {
	case oncemill.EventCachedDuplicate:
		w.board.cacheHits.Add(1)
	case oncemill.EventCommitted:
		w.board.commits.Add(1)
	case oncemill.EventWaiting:
		if e.Err == nil {
			w.board.waitedBehind.Add(1)
		} else if errors.Is(e.Err, errFlaky) {
			w.board.flakyWaited.Add(1)
		}
	case oncemill.EventSlowed:
		w.board.lastSlowed.Store(int64(w.Slot))
		w.board.slowed.Add(1)
	case oncemill.EventResumed:
		w.board.resumed.Add(1)
	}
}

// ready ends the start-up, whose commits are no crash points.
func (w *worker) ready() { w.board.slots[w.Slot].ready.Store(true) }
