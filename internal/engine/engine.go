// Package engine is the store's implementation: transactions, records and dead
// letters. The public store.Store is an Engine under another name, so that the
// guard and the outbox can reach what users need not see.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// Engine is one database with the library's tables in it. Its fields stay
// unexported because store.Store shares them.
type Engine struct {
	pool    dbconn.Pool
	dialect dialect.Dialect
	// server is nil if the database is a file, or the engine is only for reading.
	server dialect.Server
	syntax dialect.Syntax
	opts   options
	id     int64
	// writer queues this process's writers, where the database takes one at a time.
	writer    chan struct{}
	consumers identity.Consumers
	// messages is the share of the pool for guarded messages, and statements that
	// for the single statements of leases, dead letters and the relay.
	messages, statements share
	history              history
}

// options is a config with the layout that it names.
type options struct {
	Config
	Layout schema.Layout
}

// start migrates the schema and checks it.
func start(ctx context.Context, pool dbconn.Pool, d dialect.Dialect, opts options) (*Engine, error) {
	if err := d.CheckSession(ctx, pool); err != nil {
		return nil, err
	}
	if !opts.SkipMigrations {
		if err := schema.Migrate(ctx, pool, d, opts.Layout); err != nil {
			return nil, fmt.Errorf("migrate: %w", err)
		}
	}
	if err := schema.Check(ctx, pool, d, opts.Layout); err != nil {
		return nil, err
	}
	if opts.Logger == nil {
		opts.Logger = slog.Default()
	}
	meta, err := schema.ReadMeta(ctx, pool, d, opts.Layout)
	if err != nil {
		return nil, err
	}
	e := &Engine{pool: pool, dialect: d, syntax: d.Syntax(), opts: opts, id: meta.StoreID}
	if e.syntax.SingleWriter {
		e.writer = make(chan struct{}, 1)
	}
	if networked, ok := d.(dialect.Networked); ok {
		e.server = networked.NewServer()
		e.pool = dbconn.Watch(pool, e.server, opts.Logger)
	}
	// A level that the driver lacks would otherwise look like an endless outage.
	if err := e.InTx(ctx, func(context.Context, *Tx) error { return nil }); err != nil {
		return nil, fmt.Errorf("begin a transaction with Isolation %s: %w", opts.Isolation, err)
	}
	return e, nil
}

// ID tells this store from any other.
func (e *Engine) ID() int64 { return e.id }

// Layout names the tables.
func (e *Engine) Layout() schema.Layout { return e.opts.Layout }

// Syntax gives the dialect's SQL fragments.
func (e *Engine) Syntax() *dialect.Syntax { return &e.syntax }

// Dialect is the database's dialect.
func (e *Engine) Dialect() dialect.Dialect { return e.dialect }

// Pool is the database.
func (e *Engine) Pool() dbconn.Pool { return e.pool }

// Logger is never nil.
func (e *Engine) Logger() *slog.Logger { return e.opts.Logger }

// Observe passes an event to the observer, if there is one.
func (e *Engine) Observe(ctx context.Context, event oncemill.Event) {
	if e.opts.Observer != nil {
		e.opts.Observer(ctx, event)
	}
}

// Consumers holds the consumer names that this store's guards use.
func (e *Engine) Consumers() *identity.Consumers { return &e.consumers }

// ErrNotFound means that no row has the given id.
var ErrNotFound = errors.New("oncemill: no such message")

// Unavailable marks err as no fault of the message.
func Unavailable(err error) error {
	if err == nil || errors.Is(err, oncemill.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", oncemill.ErrUnavailable, err)
}
