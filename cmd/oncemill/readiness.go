package main

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/settings"
)

// readiness says whether a relay can do its work now. Its answers name no
// cause, because they may be served to a network; the log has that.
type readiness struct {
	engine   *engine.Engine
	brokers  map[string]*adapters.Broker
	stopping <-chan struct{}
	// memory is how long an outage counts with no further try, as when another
	// relay has taken the rows.
	memory time.Duration
	// outage is when the broker last failed, or nil if it has confirmed a message since.
	// A broker can pass its check and still take nothing, as during an alarm of RabbitMQ's.
	outage atomic.Pointer[time.Time]
}

func (r *readiness) observe(_ context.Context, e oncemill.Event) {
	switch {
	case e.Kind == oncemill.EventPublished:
		r.outage.Store(nil)
	case e.Kind == oncemill.EventPublishFailed && errors.Is(e.Err, oncemill.ErrUnavailable):
		now := time.Now()
		r.outage.Store(&now)
	}
}

func (r *readiness) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if problem := r.problem(req.Context()); problem != "" {
		http.Error(w, problem, http.StatusServiceUnavailable)
		return
	}
	_, _ = w.Write([]byte("ok\n"))
}

func (r *readiness) problem(ctx context.Context) string {
	select {
	case <-r.stopping:
		return "shutting down"
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if _, err := r.engine.Now(ctx); err != nil {
		return "the database does not answer"
	}
	// One broker is enough, since the relay goes on with its topics. The metrics show the others.
	if !settings.AnyAnswers(ctx, r.brokers, slices.Collect(maps.Keys(r.brokers))) {
		return "the broker does not answer"
	}
	if at := r.outage.Load(); len(r.brokers) == 1 && at != nil && time.Since(*at) < r.memory {
		return "the broker is not taking messages"
	}
	return ""
}
