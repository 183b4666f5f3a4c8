package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	sqlbroker "github.com/oncemill/oncemill/adapters/sql"
	"github.com/oncemill/oncemill/internal/settings"
)

const howToNameABroker = "pass --broker URL, set ONCEMILL_BROKER_URL, or give a --config file with broker.url"

// inMemory is true for the library's default, memory://, which lives inside
// one process. A relay would delete every row for a broker that nobody can read.
func inMemory(cfg adapters.Config) bool {
	return strings.HasPrefix(strings.ToLower(cfg.URL), "memory:")
}

// hasBroker reports whether any broker outside this process is named.
func (a *app) hasBroker() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(a.settings.Brokers)), func(cfg adapters.Config) bool {
		return cfg.URL != "" && !inMemory(cfg)
	})
}

// openBrokers opens every broker until the command ends. If there are several, one that is
// down is no error: it connects in the background, and fails with oncemill.ErrUnavailable until then.
func (a *app) openBrokers(ctx context.Context) (map[string]*adapters.Broker, error) {
	if !a.hasBroker() {
		return nil, usagef("no broker outside this process is named: %s", howToNameABroker)
	}
	return a.openThese(ctx, a.settings.Brokers)
}

// openBroker connects to the named broker now, until the command ends.
func (a *app) openBroker(ctx context.Context, name string) (*adapters.Broker, error) {
	brokers, err := a.openThese(ctx, map[string]adapters.Config{name: a.settings.Brokers[name]})
	return brokers[name], err
}

func (a *app) openThese(ctx context.Context, configs map[string]adapters.Config) (map[string]*adapters.Broker, error) {
	configs = maps.Clone(configs)
	for name, cfg := range configs {
		if inMemory(cfg) {
			return nil, usagef("the broker %q is memory://, which would lose every message that is routed to it: give it a real URL, or remove it", name)
		}
		cfg.Logger, cfg.ConnectLater = a.log, len(configs) > 1
		configs[name] = cfg
	}
	brokers, err := settings.OpenBrokers(ctx, configs, kafka.Driver(), rabbitmq.Driver(), rocketmq.Driver(), sqlbroker.Driver())
	if errors.Is(err, oncemill.ErrUnavailable) {
		return nil, exitf(exitUnreachable, "cannot connect to the broker: %w", rewordedError{err})
	} else if err != nil {
		return nil, usagef("broker: %s", strings.ReplaceAll(rewordedError{err}.Error(), "those passed to Open serve", "use one of"))
	}
	for _, broker := range brokers {
		a.opened = append(a.opened, broker)
	}
	return brokers, nil
}
