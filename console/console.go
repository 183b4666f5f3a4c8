// Package console is a web page for whoever is on call.
package console

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/oncemill/oncemill/store"
)

// Config configures a [Console]. The zero value is read-only.
type Config struct {
	// AllowChanges offers replay and discard.
	AllowChanges bool
	// QueryTimeout bounds the database work of one request. The default is 10 seconds.
	QueryTimeout time.Duration
}

// Console is an [http.Handler] that shows one store.
type Console struct{}

// New returns the console of st. It starts nothing: serve it, and call [Console.Run] beside it.
func New(st *store.Store, _ Config) (*Console, error) {
	if st == nil {
		return nil, errors.New("console: the store is nil")
	}
	return &Console{}, nil
}

// Run measures the outbox for the charts until ctx ends.
func (*Console) Run(ctx context.Context) { <-ctx.Done() }

func (*Console) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, "the console has no pages yet", http.StatusNotImplemented)
}
