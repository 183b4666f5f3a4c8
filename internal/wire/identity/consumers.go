package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
)

// Consumers gives each consumer name to one handler. The zero value is ready to use.
type Consumers struct{ handlers sync.Map }

// Name returns the consumer name of the handler in ctx. pins is a Config.Consumers.
func (c *Consumers) Name(ctx context.Context, pins map[string]string) (string, error) {
	return c.NameOf(message.HandlerNameFromCtx(ctx), pins)
}

// NameOf is [Consumers.Name] for the handler of that name.
func (c *Consumers) NameOf(handler string, pins map[string]string) (string, error) {
	name := cmp.Or(pins[handler], handler)
	switch {
	case name == "":
		return "", errors.New(`the message comes from no router handler: name its consumer in Config.Consumers[""]`)
	case len(name) > oncemill.MaxConsumerBytes:
		return "", fmt.Errorf("the handler's name is over %d bytes: give it a shorter one in Config.Consumers", oncemill.MaxConsumerBytes)
	}
	return name, c.register(name, handler)
}

// Pin checks a Config.Consumers, and takes its names.
func (c *Consumers) Pin(pins map[string]string) error {
	for _, handler := range slices.Sorted(maps.Keys(pins)) {
		name := pins[handler]
		if name == "" || len(name) > oncemill.MaxConsumerBytes {
			return fmt.Errorf("the name in Consumers[%.255q] must be 1 to %d bytes", handler, oncemill.MaxConsumerBytes)
		}
		if err := c.register(name, handler); err != nil {
			return err
		}
	}
	return nil
}

func (c *Consumers) register(name, handler string) error {
	owner, ok := c.handlers.Load(name)
	if !ok {
		owner, _ = c.handlers.LoadOrStore(name, handler)
	}
	if owner != handler {
		return fmt.Errorf("handlers %.255q and %.255q both have the consumer name %q, so each would skip the other's messages: "+
			"correct Config.Consumers", owner, handler, name)
	}
	return nil
}

type leasedKey struct{}

// UnderLease marks the context of a handler that runs under a lease.
func UnderLease(ctx context.Context) context.Context {
	return context.WithValue(ctx, leasedKey{}, message.HandlerNameFromCtx(ctx))
}

// IsUnderLease reports whether the handler in ctx runs under a lease.
func IsUnderLease(ctx context.Context) bool {
	return ctx.Value(leasedKey{}) == message.HandlerNameFromCtx(ctx)
}
