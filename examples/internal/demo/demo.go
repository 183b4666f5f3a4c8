// Package demo is the set-up that the short examples share.
package demo

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// DBUsage describes the -db flag.
const DBUsage = "database `URL`: postgres://, mysql:// or sqlite:PATH (default: a temporary SQLite file)"

// Quiet drops the warnings that the examples cause on purpose.
var Quiet = slog.New(slog.DiscardHandler)

// Env is a store, its outbox, a memory broker and a router.
type Env struct {
	DB     *sql.DB
	Store  *store.Store
	Outbox *outbox.Outbox
	Broker *adapters.Broker
	Router *message.Router
	// Run is random, and keeps this run's rows apart from those of earlier ones.
	Run string

	kind    string
	mu      sync.Mutex
	events  map[oncemill.EventKind]int
	running sync.WaitGroup
}

// With opens the database at url, or a temporary one, creates the tables, and
// calls f, which has two minutes.
func With(url string, tables []string, f func(context.Context, *Env) error) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if url == "" {
		dir, err := os.MkdirTemp("", "oncemill")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		url = "sqlite:" + filepath.Join(dir, "demo.db")
	}
	e := &Env{Run: rand.Text()[:8], Router: message.NewDefaultRouter(nil), events: map[oncemill.EventKind]int{}}
	var dialect store.Dialect
	if e.DB, dialect, err = dburl.Open(url); err != nil {
		return err
	}
	defer e.DB.Close()
	e.kind, _ = dburl.Name(url) // Open has checked it
	// The prefix keeps this relay away from the messages of any other program.
	if e.Store, err = store.New(ctx, e.DB, dialect, store.Config{TablePrefix: "demo_", Logger: Quiet, Observer: e.Observe}); err != nil {
		return err
	}
	for _, table := range tables {
		if e.kind == "mysql" {
			table += " DEFAULT CHARSET=utf8mb4"
		}
		if _, err := e.DB.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS "+table); err != nil {
			return err
		}
	}
	if e.Outbox, err = outbox.New(e.Store, outbox.Config{}); err != nil {
		return err
	}
	if e.Broker, err = adapters.Open(ctx, adapters.Config{Logger: Quiet}, memory.Driver()); err != nil {
		return err
	}
	defer e.Broker.Close()
	defer e.running.Wait()
	defer cancel()
	return f(ctx, e)
}

// Start runs the router and the relay until ctx ends.
func (e *Env) Start(ctx context.Context) error {
	relay, err := outbox.NewRelay(e.Outbox, e.Broker.Publisher(), outbox.RelayConfig{})
	if err != nil {
		return err
	}
	stopped := make(chan error, 2)
	e.running.Go(func() { stopped <- e.Router.Run(ctx) })
	e.running.Go(func() { stopped <- relay.Run(ctx) })
	select {
	case <-e.Router.Running():
		return nil
	case err := <-stopped:
		return errors.Join(errors.New("the router or the relay stopped"), err)
	}
}

// Exec runs a statement with ? placeholders through the transaction in ctx.
func (e *Env) Exec(ctx context.Context, query string, args ...any) error {
	tx, err := store.Tx(ctx)
	if err == nil {
		_, err = tx.ExecContext(ctx, dburl.Rebind(e.kind, query), args...)
	}
	return err
}

// Rows counts this run's rows in a table that has a run column.
func (e *Env) Rows(ctx context.Context, table string) (n int, err error) {
	err = e.DB.QueryRowContext(ctx, dburl.Rebind(e.kind, "SELECT count(*) FROM "+table+" WHERE run = ?"), e.Run).Scan(&n)
	return n, err
}

// Observe counts an event.
func (e *Env) Observe(_ context.Context, event oncemill.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events[event.Kind]++
}

// Events is how many events of the kinds there have been.
func (e *Env) Events(kinds ...oncemill.EventKind) (n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, kind := range kinds {
		n += e.events[kind]
	}
	return n
}

// Await waits until n messages in all have been applied, skipped or parked.
func (e *Env) Await(ctx context.Context, n int) error {
	for e.Events(oncemill.EventApplied, oncemill.EventDuplicate, oncemill.EventParked) < n {
		if !backoff.Sleep(ctx, 10*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// Redis returns a client that has reached the server at url.
func Redis(ctx context.Context, url string) (*redis.Client, error) {
	opts, err := redis.ParseURL(url)
	if err != nil || !strings.HasPrefix(url, "redis") {
		// The parser's error may quote a password.
		return nil, errors.New("the Redis URL must look like redis://host:port/0")
	}
	opts.ContextTimeoutEnabled = true
	client := redis.NewClient(opts)
	if err := client.Ping(ctx).Err(); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return client, nil
}
