package main

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/settings"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/telemetry"
	"github.com/oncemill/oncemill/telemetry/metrics"
)

func (a *app) relayCommand() *cobra.Command {
	var address string
	var cfg outbox.RelayConfig
	var cmd *cobra.Command
	cmd = &cobra.Command{
		Use:   "relay",
		Short: "Move committed messages from the outbox to the broker",
		Long: `Move committed messages from the outbox to the broker, until SIGINT or SIGTERM.
Any number of relays may share one outbox. Once started, it outlasts outages of
the database and of the broker.

With a --config file that has brokers and routes, it sends each topic to its own
broker, and one that is down delays only its own topics.

It serves /healthz, /readyz and /metrics.`,
		Example: "  oncemill relay --db postgres://app@localhost/shop --broker kafka://localhost:9092",
		Args:    cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			cfg.Log = a.sentLog(cmd.Flags(), cfg.Log)
			if err := a.relay(ctx, address, cfg); ctx.Err() == nil {
				return err
			}
			return nil // a signal during start-up is a clean end too
		}),
	}
	f := cmd.Flags()
	f.StringVar(&address, "listen", "127.0.0.1:9464", "the `HOST:PORT` of health and metrics, or off")
	f.IntVar(&cfg.BatchSize, "batch-size", 0, "the most `ROWS` leased at a time (default 1000)")
	f.IntVar(&cfg.Concurrency, "concurrency", 0, "the most `CALLS` to the broker at once (default 8)")
	f.IntVar(&cfg.MaxAttempts, "max-attempts", 0, "the `NUMBER` of failures of its own that park a row (default 10)")
	f.Var((*span)(&cfg.PollInterval), "poll-interval", "how often an idle relay looks for rows (default 100ms)")
	f.Var((*span)(&cfg.Lease), "lease", "how long a batch may take, and a dead relay's rows wait (default 15s)")
	f.Var((*span)(&cfg.MaxBackoff), "max-backoff", "the longest pause after a failure (default 5s)")
	f.Var((*span)(&cfg.ShutdownTimeout), "shutdown-timeout", "how long work under way may go on after a signal (default 5s)")
	addSentLogFlags(f, &cfg.Log)
	return cmd
}

var relayFieldFlags = strings.NewReplacer("outbox: ", "",
	"BatchSize", "--batch-size", "Concurrency", "--concurrency", "MaxAttempts", "--max-attempts", "Lease", "--lease")

func (a *app) relay(ctx context.Context, address string, cfg outbox.RelayConfig) error {
	if !a.hasBroker() {
		return usagef("a relay needs a real broker, because memory:// would lose every message: %s", howToNameABroker)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m, err := metrics.New(registry, metrics.Config{})
	if err != nil {
		return err
	}
	ready := &readiness{stopping: ctx.Done(), memory: time.Minute + cfg.Lease + cfg.MaxBackoff}
	st, err := a.openStore(ctx, writing, telemetry.Combine(m.Observe, ready.observe))
	if err != nil {
		return err
	}
	ready.engine = engine.Of(st)
	if err := m.Watch(st); err != nil {
		return err
	}
	box, err := outbox.New(st, outbox.Config{})
	if err != nil {
		return err
	}
	if ready.brokers, err = a.openBrokers(ctx); err != nil {
		return err
	}
	routes := outbox.Routes{Brokers: map[string]message.Publisher{}, Topics: a.settings.Routes}
	var started []any
	for _, name := range slices.Sorted(maps.Keys(ready.brokers)) {
		broker := ready.brokers[name]
		routes.Brokers[name] = broker.Publisher()
		if settings.OnlyDefault(ready.brokers) {
			started, err = append(started, "broker", broker.Config()), m.WatchBroker(broker)
		} else {
			started, err = append(started, "brokers."+name, broker.Config()), m.WatchNamedBroker(name, broker)
		}
		if err != nil {
			return err
		}
	}
	relay, err := outbox.NewRoutedRelay(box, routes, cfg)
	if err != nil {
		return usagef("%s", relayFieldFlags.Replace(err.Error()))
	}
	work := func(ctx context.Context) error {
		a.log.InfoContext(ctx, "relay started", append(started, "listen", address)...)
		defer a.log.InfoContext(ctx, "relay stopped")
		return relay.Run(ctx)
	}
	if address == "off" {
		return work(ctx)
	}
	listener, err := a.listen(ctx, address)
	if err != nil {
		return err
	}
	address = listener.Addr().String()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) })
	mux.Handle("GET /readyz", ready)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	return a.serve(ctx, listener, mux, work)
}
