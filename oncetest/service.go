package oncetest

import (
	"context"
	"log/slog"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/service"
	"github.com/oncemill/oncemill/store"
)

// Service opens a service on [Kit.Store], and returns the same one at each call. Call it
// before a check of code that uses service.Emit, Cancel or Move. The service is never
// run, so what it emits stays in the outbox, for [Kit.Sent].
func (k *Kit) Service() *service.Service {
	k.tb.Helper()
	if k.service != nil {
		return k.service
	}
	broker, err := adapters.Open(context.Background(), adapters.Config{}, memory.Driver())
	must(k.tb, err, "open a broker")
	k.tb.Cleanup(func() { _ = broker.Close() })
	k.service, err = service.Open(context.Background(), service.Config{
		Name: "oncetest", DB: k.cfg.DB, Logger: slog.New(slog.DiscardHandler),
		Brokers: map[string]*adapters.Broker{outbox.DefaultBroker: broker}, Routes: map[string]string{}, // whatever the environment names
		NewStore: func(context.Context, store.Config) (*store.Store, error) { return k.store, nil },
	}, k.cfg.Dialect)
	must(k.tb, err, "open a service")
	k.tb.Cleanup(func() { _ = k.service.Close() })
	return k.service
}
