package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/testkit/services"
)

// targets holds the ratio that each comparison is meant to reach.
var targets = map[string]float64{
	"guard": 0.8, "group": 3, "group-vs-unguarded": 2, "batch": 10, "hot": 1.5,
	"cached": 3, "relay": 8, "relay-one-key": 0.2, "relay-log": 0.75, "consume": 2.5, "large": 0.8, "pruning": 0.7,
	"guard-idle": 0.95, "group-idle": 0.95, "poison": 0.6, "waiting": 0.8, "overdue": 0.8,
	"shop-guard-hop": 0.85, "shop-group": 1.6, "shop-group-hop": 1.3, "shop-failing-hop": 1, "shop-queued-hop": 5,
	"harm-slow": 0.9, "harm-hot": 0.9, "harm-hot-hop": 0.9, "harm-failing-hop": 0.9, "harm-far": 0.9,
}

// ownTargets holds those that differ on one backend.
var ownTargets = map[services.Name]map[string]float64{
	services.MySQL:    {"batch": 12, "shop-guard-hop": 0.75, "shop-group": 1.9, "shop-group-hop": 1.6, "shop-queued-hop": 4},
	services.RabbitMQ: {"relay-one-key": 0},
}

// targetOf returns 0 for a figure that has none.
func targetOf(name, backend string) float64 {
	if target, ok := ownTargets[services.Name(backend)][name]; ok {
		return target
	}
	return targets[name]
}

// suite is measurements that share their set-up.
type suite struct {
	names    []string
	backends []services.Name
	run      func(context.Context, *job) error
}

var (
	databases = []services.Name{services.Postgres, services.MySQL}
	brokers   = []services.Name{services.Kafka, services.RabbitMQ, services.RocketMQ}
)

// The suites that fill big tables come last, since a server goes on writing for a while afterwards.
var suites = slices.Concat(shopSuites, []suite{
	{[]string{"guard", "group", "group-vs-unguarded", "batch"}, databases, runModes},
	{[]string{"guard-idle", "group-idle"}, databases, runIdle},
	{[]string{"hot"}, databases, runHot},
	{[]string{"cached"}, databases, runCached},
	{[]string{"relay"}, []services.Name{services.RabbitMQ, services.Kafka}, runRelay},
	{[]string{"relay-rate"}, []services.Name{services.RocketMQ}, runRelayRate},
	{[]string{"relay-one-key"}, brokers, runRelayOneKey},
	{[]string{"relay-log"}, []services.Name{services.RabbitMQ, services.Kafka}, runRelayLog},
	{[]string{"consume"}, brokers, runConsume},
	{[]string{"poison"}, brokers, runPoison},
	{[]string{"latency"}, brokers, runLatency},
	{[]string{"idle-handlers"}, slices.Concat(databases, brokers), runIdleHandlers},
	{[]string{"waiting", "overdue"}, databases, runWaiting},
	{[]string{"large", "pruning"}, databases, runRecords},
	{[]string{"claim-pending", "claim-delayed", "claim-held"}, databases, runClaims},
	{[]string{"reconcile", "reconcile-large"}, databases, runReconcile},
})

func allNames() (names []string) {
	for _, s := range suites {
		names = append(names, s.names...)
	}
	return names
}

func allBackends() (names []string) {
	for _, backend := range slices.Concat(databases, brokers) {
		names = append(names, string(backend))
	}
	return names
}

// runSuites goes on after a suite fails, so that one server's trouble costs no other figure.
func runSuites(ctx context.Context, opts options, stdout, stderr io.Writer) error {
	out := &printer{w: stdout, opts: opts}
	var errs []error
	chosen := false
	for _, s := range suites {
		for _, backend := range s.backends {
			j := newJob(opts, backend, out, stderr)
			names := slices.DeleteFunc(slices.Clone(s.names), func(name string) bool { return !j.wants(name) })
			if len(names) == 0 || !slices.Contains(opts.backends, string(backend)) {
				continue
			}
			chosen = true
			start := time.Now()
			if err := errors.Join(s.run(ctx, j), j.close()); err != nil {
				errs = append(errs, fmt.Errorf("%v on %s: %w", names, backend, err))
				say(stderr, "%v on %s failed; the cause is given at the end", names, backend)
			}
			j.progress("%v took %.1fs", names, time.Since(start).Seconds())
			if ctx.Err() != nil {
				return errors.Join(append(errs, ctx.Err())...)
			}
		}
	}
	if !chosen {
		return errors.New("nothing that -only names runs on a backend that -backend names")
	}
	return errors.Join(append(errs, out.err)...)
}
