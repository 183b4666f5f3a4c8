// Package lease guards effects outside the database, such as an SMS or a call
// to a payment API.
//
// A [Guard] takes an expiring lock on each message's key, renews it while the
// handler runs, and then marks the key done. A repeat of a done key is acked. A
// copy that comes while the handler runs waits, and is never acked before the mark.
//
// The effect and the mark cannot be one step, so a crash between them repeats
// the effect. Pass [Lease.Key] to the provider as its idempotency key, and it
// can drop that repeat.
//
// [Guard.AddHandler] is the usual way to use it: it adds retries that wait in the
// database, dead letters, and a second step that commits with the mark.
package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire/identity"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/internal/stack"
	"github.com/oncemill/oncemill/middleware/lease/internal/leasing"
	"github.com/oncemill/oncemill/store"
)

// Both errors wrap [oncemill.ErrUnavailable], since neither is the message's fault.
var (
	// ErrHeld means that another copy held the key for all of Config.Wait.
	ErrHeld = fmt.Errorf("%w: another copy of the message holds its lease", oncemill.ErrUnavailable)
	// ErrLost means that a lease ran out or was taken over. It is also the
	// [context.Cause] of the handler's context.
	ErrLost = fmt.Errorf("%w: the lease was lost", oncemill.ErrUnavailable)
)

// Backend is where leases are kept: [SQL], or Redis through package redislease.
type Backend leasing.Handle

// SQL keeps leases, waiting messages and dead letters in st, and uses its logger and observer.
// Expired leases are removed as new ones are added.
func SQL(st *store.Store) Backend {
	if st == nil {
		return Backend{}
	}
	return Backend(leasing.Wrap(leasing.SQL(engine.Of(st))))
}

// Config configures a [Guard]. The zero value is ready to use.
type Config struct {
	// ID finds a message's bizId. The default is [middleware.DefaultID].
	ID middleware.Extractor
	// Compare returns the part of a message that must be equal in its repeats, as
	// in [middleware.Config].
	Compare func(msg *message.Message) ([]byte, error)
	// Consumers pins consumer names by handler name, as in [middleware.Config].
	Consumers map[string]string
	// NewConsumers and Service are for the consumer registry, as in [middleware.Config].
	NewConsumers []string
	Service      string

	// TTL is how long a lease lasts without a renewal, and so how long the key of
	// a dead process waits. It is renewed every third of that. The default is 30s,
	// and the least 100ms.
	TTL time.Duration
	// Wait is how long a copy waits for a held key before it fails with [ErrHeld].
	// The default is the TTL.
	Wait time.Duration
	// Timeout is how long a handler may run before its context is cancelled. The
	// lease is renewed until it returns. A second step gets as long again. The default is 30s.
	Timeout time.Duration
	// Retention is how long a key stays done. A later repeat runs again. The default
	// is 90 days in SQL and 24 hours in Redis, and the least is 1s. A key that has
	// had a second step also stays done for as long as that step's record is kept.
	Retention time.Duration

	// MaxAttempts, MinBackoff, MaxBackoff and HoldKeys say what follows a failure under
	// [Guard.AddHandler] and [Guard.Stack], as in [middleware.Config]. By default a message
	// is tried 40 times in about a day.
	MaxAttempts            int
	MinBackoff, MaxBackoff time.Duration
	HoldKeys               bool
}

// Guard runs one copy of each message at a time, until one succeeds. One guard
// serves any number of handlers, and is safe for concurrent use.
type Guard struct {
	backend    leasing.Parts
	cfg        Config
	identifier *stack.Identifier
	// stack is nil if the backend has no store.
	stack *stack.Stack
	turns turns
}

// NewGuard returns a guard that keeps its leases in b.
func NewGuard(b Backend, cfg Config) (*Guard, error) {
	g := &Guard{backend: leasing.Handle(b).Unwrap()}
	if g.backend.Backend == nil {
		return nil, errors.New("lease: no backend: pass lease.SQL with a store, or the result of redislease.New")
	}
	if err := cmp.Or(cfg.validate(), g.checkRights()); err != nil {
		return nil, fmt.Errorf("lease: %w", err)
	}
	if cfg.ID == nil {
		cfg.ID = middleware.DefaultID()
	}
	cfg.TTL, cfg.Timeout = cmp.Or(cfg.TTL, 30*time.Second), cmp.Or(cfg.Timeout, 30*time.Second)
	cfg.Wait, cfg.Retention = cmp.Or(cfg.Wait, cfg.TTL), cmp.Or(cfg.Retention, g.backend.Retention)
	g.cfg = cfg
	g.identifier = &stack.Identifier{
		Extract: cfg.ID, Compare: cfg.Compare, Pins: maps.Clone(cfg.Consumers),
		Names: new(identity.Consumers), Logger: g.backend.Logger, CheckWiring: g.checkWiring,
	}
	if e := g.backend.Store; e != nil {
		g.identifier.Names, g.identifier.Store = e.Consumers(), e.ID()
		around := cfg.forStack()
		around.Identifier = g.identifier
		if _, inStore := g.backend.Backend.(leasing.Transactional); inStore {
			around.Registry.MarksLast = cfg.Retention
		} else {
			around.Registry.Keying = tables.KeyedInRedis
		}
		g.stack = stack.New(e, around)
	}
	return g, nil
}

func (g *Guard) checkRights() error {
	if _, inStore := g.backend.Backend.(leasing.Transactional); inStore {
		return g.backend.Store.Allows(schema.Leasing)
	}
	if g.backend.Store != nil {
		return g.backend.Store.Allows(schema.Keeping)
	}
	return nil
}

func (c Config) forStack() stack.Config {
	return stack.Config{
		MaxAttempts: c.MaxAttempts, MinBackoff: c.MinBackoff, MaxBackoff: c.MaxBackoff, HoldKeys: c.HoldKeys,
		Registry: consumers.Config{Service: c.Service, New: c.NewConsumers, Leased: true},
	}
}

// longest keeps sums of durations from overflowing.
const longest = 100 * 365 * 24 * time.Hour

func (c Config) validate() error {
	within := func(field string, value, least time.Duration) error {
		if value != 0 && (value < least || value > longest) {
			return fmt.Errorf("the %s is %s, and must be from %s to 100 years", field, value, least)
		}
		return nil
	}
	return errors.Join(within("TTL", c.TTL, 100*time.Millisecond), within("Wait", c.Wait, 0),
		within("Timeout", c.Timeout, 0), within("Retention", c.Retention, time.Second),
		c.forStack().Validate(), new(identity.Consumers).Pin(c.Consumers))
}

// Lease is what a handler holds while it runs.
type Lease struct {
	// Key is 32 hexadecimal digits that name the operation, the same in every run
	// and every process. Send it to the provider as the idempotency key.
	Key string
	// Fence is higher in each later run of the same key. A system that remembers the
	// highest it has seen for a key can refuse a holder that has lost its lease.
	Fence int64
}

type contextKey struct{}

// From returns the lease that a guarded message's context carries.
func From(ctx context.Context) (Lease, bool) {
	l, ok := ctx.Value(contextKey{}).(Lease)
	return l, ok
}
