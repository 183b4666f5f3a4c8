// Package console is a web page for whoever is on call. It says what is wrong and
// where, traces a bizId, and shows dead letters.
//
// It shows payloads and has no login of its own, so [Config.Authorize] must say
// who may see it. Its links are relative, which lets it live under any path:
//
//	c, err := console.New(st, console.Config{Authorize: console.AlreadyAuthorized})
//	mux.Handle("/ops/", requireLogin(http.StripPrefix("/ops", c)))
package console

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/doctor"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/store"
)

// Config configures a [Console]. Authorize is required.
type Config struct {
	// Authorize decides whether a request may see the console, payloads included. It is
	// called for every request. A replay, discard or pause is stored under the name that
	// it returns, or if that is empty, under the client's address. Behind a login of your
	// own that needs no names, set it to [AlreadyAuthorized].
	Authorize func(r *http.Request) (who string, ok bool)
	// AllowChanges offers replay, discard, pause and resume. Without it the console only reads.
	AllowChanges bool
	// Others are the databases of further services, by the label that the pages show.
	// The overview and traces cover them too. The console only reads them.
	Others map[string]*store.Store
	// MaxLag is how long a message may wait, for the relay or for a consumer, before the
	// overview calls that a problem. The default is 2 minutes.
	MaxLag time.Duration
	// QueryTimeout bounds the database work of one request. The default is 10 seconds.
	QueryTimeout time.Duration
}

// Console is an [http.Handler] that shows one store. It is safe for concurrent use.
type Console struct {
	cfg    Config
	engine *engine.Engine
	store  inspect.Store
	kept   kept.Messages
	// others is Config.Others, in the order of their labels.
	others  []otherDatabase
	logger  *slog.Logger
	origins http.CrossOriginProtection
	history history
	jobs    jobs
	slow    slowFindings
	// turns keeps a crowd of readers from taking the handlers' connections.
	turns *semaphore.Weighted
}

// otherDatabase is one of Config.Others.
type otherDatabase struct {
	label  string
	engine *engine.Engine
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
	if cfg.MaxLag < 0 {
		return nil, fmt.Errorf("console: MaxLag is %s, and must not be negative", cfg.MaxLag)
	}
	if cfg.Authorize == nil {
		return nil, errNoChoice
	}
	var others []otherDatabase
	for _, label := range slices.Sorted(maps.Keys(cfg.Others)) {
		if label == "" || cfg.Others[label] == nil {
			return nil, fmt.Errorf("console: Others[%q] needs a label that is not empty, and a store that is not nil", label)
		}
		others = append(others, otherDatabase{label, engine.Of(cfg.Others[label])})
	}
	cfg.MaxLag = cmp.Or(cfg.MaxLag, doctor.DefaultMaxLag)
	cfg.QueryTimeout = cmp.Or(cfg.QueryTimeout, 10*time.Second)
	e := engine.Of(st)
	return &Console{
		cfg: cfg, engine: e, store: inspect.Of(e), kept: kept.Of(e), others: others,
		logger: e.Logger(), turns: semaphore.NewWeighted(maxConnections),
	}, nil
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
