package leasing

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

// SQL keeps leases in the store. Every statement commits by itself, so no lock
// or connection is held while a handler runs.
func SQL(e *engine.Engine) Parts {
	leases := e.Tables().Leases
	return Parts{
		Backend:   &sqlBackend{leases: leases, sweeper: leases.NewSweeper()},
		Retention: 90 * 24 * time.Hour, Logger: e.Logger(), Observer: e.Observe, Store: e,
	}
}

type sqlBackend struct {
	leases  *tables.Leases
	sweeper *tables.Sweeper
}

func terms(r Request) tables.LeaseTerms {
	return tables.LeaseTerms{EntryKey: r.Digest, Holder: r.Holder, TTL: r.TTL, Retention: r.Retention, KeepUnfinished: r.KeepUnfinished}
}

// Acquire reads first, so that repeats and waiting copies write nothing.
func (b *sqlBackend) Acquire(ctx context.Context, r Request) (State, Grant, error) {
	row, err := b.leases.Find(ctx, r.Digest)
	if err == nil && (row == nil || row.Free) {
		row, err = b.take(ctx, r, row != nil)
	}
	switch {
	case err != nil || row == nil || row.Free:
		return Busy, Grant{}, err
	case row.Done:
		return r.Repeat(row.Fingerprint), Grant{}, nil
	case row.Holder != r.Holder:
		return Busy, Grant{}, nil
	case row.Answer != nil && r.Repeat(row.Fingerprint) == Mismatch: // the answer is another message's
		return Mismatch, Grant{}, b.leases.Release(ctx, terms(r))
	}
	return Acquired, Grant{Fence: row.Fence, FirstDigest: row.FirstKey, Answer: row.Answer}, nil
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

func (b *sqlBackend) IsDone(ctx context.Context, r Request) (bool, error) {
	row, err := b.leases.Find(ctx, r.Digest)
	return row != nil && row.Done && !row.Free, err
}

func (b *sqlBackend) KeepAnswer(ctx context.Context, r Request, answer []byte) (bool, error) {
	return b.leases.KeepAnswer(ctx, terms(r), r.Fingerprint, answer)
}

func (b *sqlBackend) FinishIn(ctx context.Context, tx *engine.Tx, r Request) (bool, error) {
	return b.leases.FinishIn(ctx, tx, terms(r), r.Fingerprint)
}

func (b *sqlBackend) Sweep(ctx context.Context) { b.sweeper.Tick(ctx) }
