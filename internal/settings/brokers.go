package settings

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/configfile"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

// OnlyDefault reports whether brokers is the one broker of a program that names none.
func OnlyDefault[B any](brokers map[string]B) bool {
	_, found := brokers[configfile.DefaultBroker]
	return found && len(brokers) == 1
}

// OpenBrokers opens all the brokers at once, so that the waits for those that are down do
// not add up. After an error none is open.
func OpenBrokers(ctx context.Context, configs map[string]adapters.Config, drivers ...adapters.Driver) (map[string]*adapters.Broker, error) {
	if cfg, found := configs[configfile.DefaultBroker]; found && cfg.URL == "" && len(configs) > 1 {
		return nil, errors.New("the broker named default has settings but no URL: set broker.url or ONCEMILL_BROKER_URL, or remove its other settings")
	}
	names := slices.Sorted(maps.Keys(configs))
	opened, errs := make([]*adapters.Broker, len(names)), make([]error, len(names))
	var opening sync.WaitGroup
	for i, name := range names {
		opening.Go(func() {
			if opened[i], errs[i] = adapters.Open(ctx, configs[name], drivers...); errs[i] != nil && !OnlyDefault(configs) {
				errs[i] = fmt.Errorf("%q: %w", name, errs[i])
			}
		})
	}
	opening.Wait()
	brokers := map[string]*adapters.Broker{}
	for i, broker := range opened {
		if broker != nil {
			brokers[names[i]] = broker
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, errors.Join(err, CloseBrokers(brokers))
	}
	return brokers, nil
}

// CloseBrokers closes all the brokers at once, so that a shutdown takes only as long as the slowest.
func CloseBrokers(brokers map[string]*adapters.Broker) (err error) {
	closed := make(chan error)
	for _, broker := range brokers {
		go func() { closed <- broker.Close() }()
	}
	for range brokers {
		err = errors.Join(err, <-closed)
	}
	return err
}

// AnyAnswers reports whether one of the named brokers, of which there must be one, passes its check.
func AnyAnswers(ctx context.Context, brokers map[string]*adapters.Broker, names []string) bool {
	_, err := driver.FirstAnswer(ctx, names, func(ctx context.Context, name string) error { return brokers[name].Check(ctx) })
	return err == nil
}
