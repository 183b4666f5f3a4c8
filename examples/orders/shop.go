package main

import (
	"context"
	"database/sql"
	"log/slog"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	sqlbroker "github.com/oncemill/oncemill/adapters/sql"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// consumer names both the router's handler and its consumer group.
const consumer = "deduct-stock"

type shop struct {
	db     *sql.DB
	sql    statements
	store  *store.Store
	outbox *outbox.Outbox
	// broker is nil for the producer, which needs only the database.
	broker *adapters.Broker
	topic  string
	log    *slog.Logger
	counts *counts
}

func openShop(ctx context.Context, opts options, log *slog.Logger) (_ *shop, err error) {
	kind, err := dburl.Name(opts.db)
	if err != nil {
		return nil, err
	}
	db, dialect, err := dburl.Open(opts.db)
	if err != nil {
		return nil, err
	}
	s := &shop{db: db, sql: statementsFor(kind), topic: opts.topic, log: log, counts: newCounts()}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if s.store, err = store.New(ctx, db, dialect, store.Config{Logger: log, Observer: s.counts.observe}); err != nil {
		return nil, err
	}
	if s.outbox, err = outbox.New(s.store, outbox.Config{}); err != nil {
		return nil, err
	}
	if err := s.createTables(ctx); err != nil || opts.command == "produce" {
		return s, err
	}
	s.broker, err = adapters.Open(ctx, adapters.Config{URL: opts.broker, Logger: log},
		memory.Driver(), rabbitmq.Driver(), kafka.Driver(), rocketmq.Driver(), sqlbroker.Driver())
	if err != nil {
		return nil, err
	}
	// Declared now, the group gets what is published before its consumer starts.
	return s, s.broker.Declare(ctx, s.topic, consumer)
}

func (s *shop) close() {
	if s.broker != nil {
		_ = s.broker.Close()
	}
	_ = s.db.Close()
}
