package service

import (
	"context"
	"io"
	"net/http"
	"path"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/settings"
)

// checkLimit is how long the database and the broker together have to answer a readiness probe.
const checkLimit = 3 * time.Second

type probes struct {
	service *Service
	metrics http.Handler
}

// Probes returns one handler for three paths, under any prefix:
//
//   - healthz is 200 while the process answers. An outage never fails it, since a restart would not help.
//   - readyz is 503 before and after [Service.Run], and while the database is down. It is
//     also 503 while a service that only consumes has none of its brokers: see [Config.ReadyWithoutBroker].
//   - metrics is for Prometheus.
func (s *Service) Probes() http.Handler {
	return &probes{s, promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})}
}

func (p *probes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path.Base(r.URL.Path) {
	case "healthz":
		_, _ = io.WriteString(w, "ok\n")
	case "readyz":
		if problem := p.service.whyUnready(r.Context()); problem != "" {
			http.Error(w, problem, http.StatusServiceUnavailable)
		} else {
			_, _ = io.WriteString(w, "ok\n")
		}
	case "metrics":
		p.metrics.ServeHTTP(w, r)
	default:
		http.Error(w, "the paths are healthz, readyz and metrics", http.StatusNotFound)
	}
}

// whyUnready names no cause, because its answer may be served to a network. The log has that.
func (s *Service) whyUnready(ctx context.Context) string {
	if !s.up.Load() {
		return "starting or shutting down"
	}
	ctx, cancel := context.WithTimeout(ctx, checkLimit)
	defer cancel()
	if _, err := engine.Of(s.store).Now(ctx); err != nil {
		return "the database does not answer"
	}
	if s.cfg.ReadyWithoutBroker || !s.consumes.Load() {
		return ""
	}
	// One broker is enough. If a service were unready without all, that one's outage would stop every deploy.
	read := slices.DeleteFunc(s.brokerNames(), func(name string) bool {
		return !s.hasPlainHandlers && !slices.ContainsFunc(s.handlers, func(h handler) bool { return h.reads(name) })
	})
	subscribed := slices.DeleteFunc(slices.Clone(read), func(name string) bool { return !isClosed(s.brokers[name].declared) })
	switch {
	case s.hasStarted() && len(subscribed) > 0:
		if settings.AnyAnswers(ctx, s.Brokers(), subscribed) {
			return ""
		}
	case settings.AnyAnswers(ctx, s.Brokers(), read):
		return "the handlers have not subscribed yet"
	}
	return "the broker does not answer"
}
