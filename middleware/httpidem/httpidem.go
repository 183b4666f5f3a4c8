// Package httpidem makes repeated HTTP requests harmless. It is net/http
// middleware for the Idempotency-Key header of the IETF draft.
//
// The handler runs in a transaction of the store, which [store.Tx] returns from
// the request's context and an outbox joins. Its response is stored in that
// transaction and sent after the commit. A repeat gets the stored response, and
// the handler does not run.
//
// A panic, or a status that invites a retry (408, 425, 429 and 5xx), rolls all
// of it back. Any other status commits, 4xx included.
package httpidem

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/store"
)

const (
	// HeaderKey is the request header that carries the key, quoted or bare.
	HeaderKey = "Idempotency-Key"
	// HeaderReplayed is "true" on a response that comes from the store.
	HeaderReplayed = "Idempotent-Replayed"
	// MaxKeyBytes is the length of the longest key, without its quotes.
	MaxKeyBytes = 255
)

// maxSizeLimit keeps a stored response well inside MySQL's default packet size.
const maxSizeLimit = 16 << 20

// Config configures [New]. Exactly one of Caller and SharedKeys must be set.
type Config struct {
	// Caller returns the authenticated identity behind a request, such as a user's
	// id. Each caller has keys of its own. A request with a key and no caller is
	// refused with 403.
	Caller func(r *http.Request) string
	// SharedKeys puts all callers' keys together, so whoever repeats a request gets
	// its response. Cookies are then never stored or replayed.
	SharedKeys bool
	// KeyOptional lets a request without a key through. It runs in a transaction
	// like any other, and nothing stops its repeats. By default it gets 400.
	KeyOptional bool

	// Retention is how long a response is kept. After that its key is new again.
	// The default is 24 hours.
	Retention time.Duration
	// Timeout is how long a request may take once its body is read. After that it
	// is rolled back. The default is 30s.
	Timeout time.Duration
	// MaxRequestBytes limits a request's body, which is held in memory. A longer
	// one gets 413. The default is 1 MiB and the limit 16 MiB.
	MaxRequestBytes int
	// MaxResponseBytes limits a response's headers and body together. A longer one
	// is rolled back, and becomes a 500. The default is 1 MiB and the limit 16 MiB.
	MaxResponseBytes int
}

// Guard runs each request once per caller and key. It is safe for concurrent use.
type Guard struct {
	engine    *engine.Engine
	cfg       Config
	responses *tables.Responses
	sweeper   *tables.Sweeper
	// running holds the keys that this process is working on, so that their
	// repeats need no connection to be refused.
	running sync.Map
}

// New returns a guard that keeps its responses in st. Expired responses are
// removed as new ones are added.
func New(st *store.Store, cfg Config) (*Guard, error) {
	if st == nil {
		return nil, errors.New("httpidem: the store is nil")
	}
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("httpidem: %w", err)
	}
	cfg.Retention, cfg.Timeout = cmp.Or(cfg.Retention, 24*time.Hour), cmp.Or(cfg.Timeout, 30*time.Second)
	cfg.MaxRequestBytes, cfg.MaxResponseBytes = cmp.Or(cfg.MaxRequestBytes, 1<<20), cmp.Or(cfg.MaxResponseBytes, 1<<20)
	e := engine.Of(st)
	if err := e.Allows(schema.Responding); err != nil {
		return nil, fmt.Errorf("httpidem: %w", err)
	}
	responses := e.Tables().Responses
	return &Guard{engine: e, cfg: cfg, responses: responses, sweeper: responses.NewSweeper()}, nil
}

func (c Config) validate() error {
	switch {
	case c.Caller == nil && !c.SharedKeys:
		return errors.New("set Config.Caller, so that no caller gets another's response, or opt out with SharedKeys")
	case c.Caller != nil && c.SharedKeys:
		return errors.New("both Caller and SharedKeys are set")
	case c.Retention != 0 && c.Retention < time.Second:
		return fmt.Errorf("the Retention is %s, and must be at least 1s", c.Retention)
	case c.Timeout < 0:
		return errors.New("the Timeout is negative")
	case c.MaxRequestBytes < 0 || c.MaxRequestBytes > maxSizeLimit:
		return fmt.Errorf("MaxRequestBytes is %d, and must be from 0 to %d", c.MaxRequestBytes, maxSizeLimit)
	case c.MaxResponseBytes < 0 || c.MaxResponseBytes > maxSizeLimit:
		return fmt.Errorf("MaxResponseBytes is %d, and must be from 0 to %d", c.MaxResponseBytes, maxSizeLimit)
	}
	return nil
}

// Middleware guards next. Install it inside authentication and compression. GET,
// HEAD, OPTIONS and TRACE pass through it untouched.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Method {
		case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
			next.ServeHTTP(w, r)
			return
		}
		var res *response
		req, err := g.read(w, r)
		if err == nil {
			res, err = g.serve(req, next)
		}
		if err != nil {
			res = g.explain(r, err)
		}
		res.send(w)
	})
}
