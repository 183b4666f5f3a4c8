// Package console is a web page for whoever is on call. It charts the outbox and
// the throughput, traces a bizId, and shows dead letters.
//
// It shows payloads and has no login of its own, so serve it behind yours. Its
// links are relative, which lets it live under any path:
//
//	mux.Handle("/ops/", requireLogin(http.StripPrefix("/ops", c)))
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/store"
)

// Config configures a [Console]. The zero value is read-only.
type Config struct {
	// AllowChanges offers replay and discard.
	AllowChanges bool
	// QueryTimeout bounds the database work of one request. The default is 10 seconds.
	QueryTimeout time.Duration
}

// Console is an [http.Handler] that shows one store. It is safe for concurrent use.
type Console struct {
	cfg     Config
	store   inspect.Store
	kept    kept.Messages
	logger  *slog.Logger
	origins http.CrossOriginProtection
	history history
	// turns keeps a crowd of readers from taking the handlers' connections.
	turns *semaphore.Weighted
}

const maxConnections = 2

// New returns the console of st. It starts nothing: serve it, and call [Console.Run] beside it.
func New(st *store.Store, cfg Config) (*Console, error) {
	if st == nil {
		return nil, errors.New("console: the store is nil")
	}
	if cfg.QueryTimeout < 0 {
		return nil, fmt.Errorf("console: QueryTimeout is %s, and must not be negative", cfg.QueryTimeout)
	}
	cfg.QueryTimeout = cmp.Or(cfg.QueryTimeout, 10*time.Second)
	e := engine.Of(st)
	return &Console{cfg: cfg, store: inspect.Of(e), kept: kept.Of(e), logger: e.Logger(), turns: semaphore.NewWeighted(maxConnections)}, nil
}

// query runs one request's database work, in its turn and within the timeout.
func (c *Console) query(ctx context.Context, work func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.QueryTimeout)
	defer cancel()
	if err = c.turns.Acquire(ctx, 1); err == nil {
		defer c.turns.Release(1)
		err = work(ctx)
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the database did not answer within %s: %w", c.cfg.QueryTimeout, err)
	}
	return err
}
