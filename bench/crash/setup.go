//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/store"
)

func init() {
	// The driver logs every connection that is cut, also those of the SQL broker.
	_ = mysqldriver.SetLogger(&mysqldriver.NopLogger{})
}

// prepare checks the options against each other. It connects to nothing.
func (r *run) prepare(ctx context.Context) (err error) {
	if r.broker, err = parseBroker(r.opts, "-broker", r.opts.broker); err != nil {
		return err
	}
	if r.opts.moveTo != "" {
		if r.moveTo, err = parseBroker(r.opts, "-move-to", r.opts.moveTo); err != nil {
			return err
		}
		if r.moveTo.Host == r.broker.Host && r.moveTo.Path == r.broker.Path {
			return errors.New("-move-to must be another broker than -broker")
		}
	}
	if r.opts.wipeBroker {
		if r.wipable, err = locateWipable(ctx, r.opts); err != nil {
			return err
		}
	}
	if r.dbKind, err = dburl.Name(r.opts.db); err != nil {
		return fmt.Errorf("-db: %w", err)
	}
	if r.servers, err = locateServers(ctx, r.opts, r.dbKind); err != nil {
		return err
	}
	if r.clusters, err = locateClusters(ctx, r.opts, r.dbKind); err != nil {
		return err
	}
	r.schedule = newSchedule(r.opts, r.dbKind != "sqlite", slices.Sorted(maps.Keys(r.servers)), slices.Sorted(maps.Keys(r.clusters)))
	r.plan, err = newPlan(r.opts, len(r.schedule))
	return err
}

// setUp makes all that the workers need. It must be followed by tearDown.
func (r *run) setUp(ctx context.Context) error {
	resumed, err := r.openBoardFile()
	if err != nil {
		return err
	}
	// An interrupted run may have left a node away.
	if err := r.healClusters(ctx); err != nil {
		return err
	}
	db, dialect, err := dburl.Open(r.opts.db)
	if err != nil {
		return fmt.Errorf("-db: %w", err)
	}
	r.db = db
	db.SetMaxIdleConns(0) // a restart of the server then leaves no dead connection
	if err := db.PingContext(ctx); err != nil {
		return fmt.Errorf("-db: %w", err)
	}
	if err := checkCache(ctx, r.opts.cache); err != nil {
		return err
	}
	log := newLogger(r.stderr, r.opts.verbose)
	if err := declare(ctx, r.broker, r.names, log); err != nil {
		return fmt.Errorf("-broker: %w", err)
	}
	if r.moveTo != nil {
		if err := declare(ctx, r.moveTo, r.names, log); err != nil {
			return fmt.Errorf("-move-to: %w", err)
		}
		if err := r.network.proxyBroker(newBroker, r.moveTo); err != nil {
			return err
		}
	}
	r.dropTables = !resumed
	if r.store, err = store.New(ctx, db, dialect, store.Config{TablePrefix: string(r.names), SkipMigrations: resumed, Logger: log}); err != nil {
		return err
	}
	if err := r.network.proxyDatabase(r.opts.db, r.dbKind); err != nil {
		return err
	}
	if err := r.network.proxyBroker(oldBroker, r.broker); err != nil {
		return err
	}
	if !resumed {
		if err := r.begin(ctx); err != nil {
			return err
		}
	}
	if r.board, err = mapBoard(r.boardFile, r.plan); err != nil {
		return err
	}
	if resumed {
		r.board.resume()
	}
	r.dropTables = true
	r.fleet = &fleet{board: r.board, boardFile: r.boardFile, stderr: r.stderr, spec: r.spec}
	r.pacer = newPacer(r.plan, r.schedule, r.board, r.opts.control())
	return nil
}

// begin does what a resumed run finds done.
func (r *run) begin(ctx context.Context) error {
	if err := createTables(ctx, r.db, r.dbKind, r.names); err != nil {
		return err
	}
	if err := notePlantings(ctx, r.db, r.names, r.plan.plantings()); err != nil {
		return err
	}
	return r.labelBoardFile()
}

func (r *run) spec(slot int) spec {
	brokers := map[string]brokerRoute{}
	for name, link := range r.network.links[roleOf(slot)] {
		if name == oldBroker || !keepsOldSettings(slot) {
			brokers[name] = link.route
		}
	}
	return spec{
		Slot: slot, Plan: r.plan, Names: r.names, Brokers: brokers, DB: r.network.dbURLs[roleOf(slot)],
		Guard: r.opts.guard, Cache: r.opts.cache, Lease: r.opts.lease, Attempts: r.opts.attempts, Verbose: r.opts.verbose,
	}
}

func (r *run) tearDown(ctx context.Context) {
	r.network.close()
	if r.board != nil {
		if err := r.healClusters(context.WithoutCancel(ctx)); err != nil {
			say(r.stderr, "%v", err)
		}
		r.board.unmap()
	}
	if r.boardFile != nil {
		_ = r.boardFile.Close()
	}
	if r.dropTables {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.opts.patience)
		defer cancel()
		if err := dropTables(ctx, r.db, r.dbKind, r.names); err != nil {
			say(r.stderr, "cannot drop the tables %s*: %v", r.names, err)
		}
	}
	if r.db != nil {
		_ = r.db.Close()
	}
}
