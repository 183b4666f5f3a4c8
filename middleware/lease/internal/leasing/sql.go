package leasing

import (
	"context"
	"errors"
	"time"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

// SQL keeps leases in the store. Every statement commits by itself, so no lock
// or connection is held while a handler runs.
func SQL(e *engine.Engine) Parts {
	leases := e.Tables().Leases
	return Parts{
		Backend:   &sqlBackend{engine: e, leases: leases, sweeper: leases.NewSweeper()},
		Retention: 90 * 24 * time.Hour, Logger: e.Logger(), Observer: e.Observe, Store: e,
	}
}

type sqlBackend struct {
	engine  *engine.Engine
	leases  *tables.Leases
	sweeper *tables.Sweeper
}

var errInTx = errors.New("the lease runs inside a transaction of its own store, and could wait for it forever: " +
	"give a handler the guard or a lease, not both")

func terms(r Request) tables.LeaseTerms {
	return tables.LeaseTerms{EntryKey: r.Digest, Holder: r.Holder, TTL: r.TTL, Retention: r.Retention}
}

// Acquire reads first, so that repeats and waiting copies write nothing.
func (b *sqlBackend) Acquire(ctx context.Context, r Request) (State, Grant, error) {
	if b.engine.RefuseNesting(ctx) != nil {
		return Busy, Grant{}, errInTx
	}
	row, err := b.leases.Find(ctx, r.Digest)
	if err == nil && (row == nil || row.Free) {
		row, err = b.take(ctx, r, row != nil)
	}
	switch {
	case err != nil || row == nil || row.Free:
		return Busy, Grant{}, err
	case row.Done:
		return r.Repeat(row.Fingerprint), Grant{}, nil
	case row.Holder == r.Holder:
		return Acquired, Grant{Fence: row.Fence, FirstDigest: row.FirstKey}, nil
	}
	return Busy, Grant{}, nil
}

// take may lose to another holder, so it reads the row again.
func (b *sqlBackend) take(ctx context.Context, r Request, exists bool) (_ *tables.Lease, err error) {
	if exists {
		err = b.leases.TakeOver(ctx, terms(r))
	} else {
		err = b.leases.Add(ctx, r.Key, terms(r))
	}
	if err != nil {
		return nil, err
	}
	return b.leases.Find(ctx, r.Digest)
}

func (b *sqlBackend) Renew(ctx context.Context, r Request) (bool, error) {
	return b.leases.Renew(ctx, terms(r))
}

// Finish sweeps afterwards, when the time it takes can no longer cost a lease.
func (b *sqlBackend) Finish(ctx context.Context, r Request) (bool, error) {
	finished, err := b.leases.Finish(ctx, terms(r), r.Fingerprint)
	if finished {
		b.sweeper.Tick(ctx)
	}
	return finished, err
}

func (b *sqlBackend) Release(ctx context.Context, r Request) error {
	err := b.leases.Release(ctx, terms(r))
	if err == nil {
		b.sweeper.Tick(ctx)
	}
	return err
}
