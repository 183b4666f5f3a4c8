//go:build linux

package main

import (
	"context"
	"os"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/ops/routes"
	"github.com/oncemill/oncemill/store"
)

// switchSpec is for a process that stands for `oncemill routes switch`. It goes through no proxy.
func (r *run) switchSpec(s stage) spec {
	return spec{
		Switch: s, Names: r.names, DB: r.opts.db, Verbose: r.opts.verbose,
		Brokers: map[string]brokerRoute{oldBroker: {URL: r.broker.String()}, newBroker: {URL: r.moveTo.String()}},
	}
}

// switchMain returns the exit status of such a process.
func switchMain(ctx context.Context, s spec) int {
	log := newLogger(os.Stderr, s.Verbose).With("worker", s.name())
	run := func() error {
		db, dialect, err := dburl.Open(s.DB)
		if err != nil {
			return err
		}
		st, err := store.New(ctx, db, dialect, store.Config{TablePrefix: string(s.Names), SkipMigrations: true, Logger: log})
		if err != nil {
			return err
		}
		brokers := map[string]*adapters.Broker{}
		for name, route := range s.Brokers {
			if brokers[name], err = route.open(ctx, log, ""); err != nil {
				return err
			}
		}
		site := routes.Site{Producer: engine.Of(st), Brokers: brokers}
		return routes.Switch(ctx, routes.Move{Site: site, Topic: s.Names.topic(s.Switch), To: newBroker})
	}
	if err := run(); err != nil {
		log.Warn("the switch failed", "error", err)
		return 1
	}
	return 0
}
