// Package redislease keeps leases in Redis, with no database. A new message
// costs two round trips and a repeat one, so this is also the fastest way to
// drop repeats.
//
// It remembers a key for the lease's Retention, and only as well as Redis does:
// an eviction, a restart without appendfsync always, or a failover can forget
// one, and its repeat then runs again. It needs Redis 5 or later.
package redislease

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/middleware/lease/internal/leasing"
	"github.com/oncemill/oncemill/store"
)

// Config configures [New]. The zero value is ready to use.
type Config struct {
	// Prefix goes before each Redis key. The default is "oncemill:lease:". Services
	// that share a server and a handler's name need different ones.
	Prefix string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Observer receives the events of the guards on this backend.
	Observer oncemill.Observer
	// Store keeps the waiting messages and dead letters, which [lease.Guard.Stack] and
	// [lease.Guard.AddHandler] need. It brings its own logger and observer, so leave those two nil.
	Store *store.Store
}

// New returns a backend for [lease.NewGuard]. The caller still owns client.
func New(client redis.UniversalClient, cfg Config) (lease.Backend, error) {
	if client == nil {
		return lease.Backend{}, errors.New("redislease: the client is nil")
	}
	parts := leasing.Parts{
		Backend:   backend{client, cmp.Or(cfg.Prefix, "oncemill:lease:")},
		Retention: 24 * time.Hour, Logger: cmp.Or(cfg.Logger, slog.Default()), Observer: cfg.Observer,
	}
	if cfg.Store != nil {
		if cfg.Logger != nil || cfg.Observer != nil {
			return lease.Backend{}, errors.New("redislease: with a Store, set the Logger and the Observer in store.Config")
		}
		e := engine.Of(cfg.Store)
		parts.Store, parts.Logger, parts.Observer = e, e.Logger(), e.Observe
	}
	return lease.Backend(leasing.Wrap(parts)), nil
}

type backend struct {
	client redis.UniversalClient
	prefix string
}

func (b backend) key(r leasing.Request) string { return b.prefix + hex.EncodeToString(r.Digest) }

func (b backend) run(ctx context.Context, script *redis.Script, r leasing.Request) *redis.Cmd {
	return script.Run(ctx, b.client, []string{b.key(r)},
		r.Holder, r.TTL.Milliseconds(), r.Retention.Milliseconds(), r.Fingerprint)
}

func (b backend) Acquire(ctx context.Context, r leasing.Request) (leasing.State, leasing.Grant, error) {
	reply := b.run(ctx, acquire, r)
	if first, done := reply.Val().(string); done {
		return r.Repeat([]byte(first)), leasing.Grant{}, nil
	}
	fence, err := reply.Int64()
	if err != nil || fence == 0 {
		return leasing.Busy, leasing.Grant{}, err
	}
	return leasing.Acquired, leasing.Grant{Fence: fence}, nil
}

func (b backend) Renew(ctx context.Context, r leasing.Request) (bool, error) {
	ours, err := b.run(ctx, renew, r).Int64()
	return ours == 1, err
}

func (b backend) Finish(ctx context.Context, r leasing.Request) (bool, error) {
	ours, err := b.run(ctx, finish, r).Int64()
	return ours == 1, err
}

func (b backend) Release(ctx context.Context, r leasing.Request) error {
	return b.run(ctx, release, r).Err()
}

func (b backend) IsDone(ctx context.Context, r leasing.Request) (bool, error) {
	return b.client.HExists(ctx, b.key(r), "done").Result()
}
