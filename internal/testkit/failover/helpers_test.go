// Package failover_test holds the tests in which a database fails over, or its
// connections fail, under the store and all that is built on it.
package failover_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/admin"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/ops/doctor"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func init() {
	testdb.AlsoOnPgx()
	testdb.AlsoOnMariaDB()
}

var servers = []string{testdb.Postgres, testdb.MySQL}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func key(id string) oncemill.Key { return oncemill.Key{Consumer: "c", BizType: "t", BizID: id} }

// consumers names the consumer of a handler that is outside a router.
var consumers = map[string]string{"": "c"}

// order has the key that [key] gives.
func order(ctx context.Context, id string) *message.Message {
	msg := message.NewMessage(id, []byte("order "+id))
	msg.Metadata.Set(oncemill.MetadataBizID, id)
	msg.Metadata.Set(oncemill.MetadataBizType, "t")
	msg.SetContext(ctx)
	return msg
}

// service is a store, and what it has logged.
type service struct {
	*testdb.DB
	store *store.Store
	// raw is the pool under the store, if [newHookedService] made it.
	raw dbconn.Pool

	mu  sync.Mutex
	log bytes.Buffer
}

func newService(db *testdb.DB) *service {
	s := &service{DB: db}
	s.store = db.Store(store.Config{Logger: slog.New(slog.NewTextHandler(s, nil))})
	return s
}

func (s *service) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

func (s *service) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *service) hasLogged(text string) bool { return strings.Contains(s.logged(), text) }

func (s *service) once(ctx context.Context, id string) (bool, error) {
	return s.store.Once(ctx, key(id), func(ctx context.Context) error { return s.Effect(ctx, id) })
}

func (s *service) effect(msg *message.Message) error { return s.Effect(msg.Context(), msg.UUID) }

// stack returns a function that delivers a message to h, and returns nil for an ack.
func (s *service) stack(cfg middleware.Config, h message.NoPublishHandlerFunc) func(ctx context.Context, id string) error {
	cfg.Consumers = consumers
	handler := must(middleware.NewGuard(s.store, cfg)).Stack(func(msg *message.Message) ([]*message.Message, error) { return nil, h(msg) })
	return func(ctx context.Context, id string) error {
		_, err := handler(order(ctx, id))
		return err
	}
}

// relay runs a relay until ctx ends, or until it has published a message.
func (s *service) relay(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	published := errors.New("published")
	cfg := outbox.RelayConfig{Lease: 4 * short, ShutdownTimeout: short / 10}
	err := must(outbox.NewRelay(must(outbox.New(s.store, outbox.Config{})), publisher(func() { cancel(published) }), cfg)).Run(ctx)
	if errors.Is(context.Cause(ctx), published) {
		return err
	}
	return ctx.Err()
}

type publisher func()

func (p publisher) Publish(string, ...*message.Message) error { p(); return nil }
func (publisher) Close() error                                { return nil }

// enqueue commits a message to the outbox.
func (s *service) enqueue(ctx context.Context, id string) error {
	return s.store.InTx(ctx, func(ctx context.Context) error {
		return must(outbox.New(s.store, outbox.Config{})).Publish("orders", order(ctx, id))
	})
}

// fillPool leaves n idle connections in the store's pool.
func (s *service) fillPool(t *testing.T, n int) {
	t.Helper()
	var open, done sync.WaitGroup
	open.Add(n)
	errs := make([]error, n)
	for i := range n {
		arrive := sync.OnceFunc(open.Done)
		done.Go(func() {
			defer arrive()
			errs[i] = s.store.InTx(t.Context(), func(context.Context) error { arrive(); open.Wait(); return nil })
		})
	}
	done.Wait()
	require.NoError(t, errors.Join(errs...))
}

// diagnosis is what doctor says of the database.
func (s *service) diagnosis(ctx context.Context) string {
	var report doctor.Report
	report.Store(ctx, doctor.Database{Database: admin.New(dbconn.FromDB(s.DB.DB), dialect.Handle(s.Dialect).Unwrap()), MaxLag: time.Hour})
	return fmt.Sprint(report.Findings)
}

// background runs f, and returns a channel for its error.
func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}
