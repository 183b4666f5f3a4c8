package leasing

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/expiry"
)

// SQL keeps leases in the store. Every statement commits by itself, so no lock
// or connection is held while a handler runs.
func SQL(e *engine.Engine) Parts {
	name := e.Layout().Leases()
	return Parts{
		Backend:   &table{engine: e, syntax: e.Syntax(), name: name, sweeper: expiry.New(e, name)},
		Retention: 90 * 24 * time.Hour, Logger: e.Logger(), Observer: e.Observe, Store: e,
	}
}

type table struct {
	engine  *engine.Engine
	syntax  *dialect.Syntax
	name    string
	sweeper *expiry.Sweeper
}

var errInTx = errors.New("the lease runs inside a transaction of its own store, and could wait for it forever: " +
	"give a handler the guard or a lease, not both")

// row is a key's entry.
type row struct {
	found, free, done bool
	holder, fence     int64
	fingerprint       []byte
}

// free is the condition under which a row may be taken over.
func (t *table) free() string {
	return "(expires_at <= " + t.syntax.Now + " OR (done = 0 AND held_until <= " + t.syntax.Now + "))"
}

func (t *table) read(ctx context.Context, c Claim) (r row, err error) {
	err = t.engine.QueryConfirmed(ctx, func(scan dbconn.Scan) (bool, error) {
		r.found = true
		err := scan(&r.free, &r.done, &r.holder, &r.fence, &r.fingerprint)
		return r.done && !r.free, err // a repeat is acked on the strength of that
	}, "SELECT "+t.free()+", done = 1, holder, fence, fingerprint FROM "+t.name+" WHERE entry_key = ?", c.Digest)
	return r, err
}

// Acquire reads first, so that repeats and waiting copies write nothing.
func (t *table) Acquire(ctx context.Context, c Claim) (State, int64, error) {
	if t.engine.RefuseNesting(ctx) != nil {
		return Held, 0, errInTx
	}
	r, err := t.read(ctx, c)
	if err == nil && (!r.found || r.free) {
		if err = t.take(ctx, c, r.found); err == nil {
			r, err = t.read(ctx, c)
		}
	}
	switch {
	case err != nil || !r.found || r.free:
		return Held, 0, err
	case r.done:
		return c.Repeat(r.fingerprint), 0, nil
	case r.holder == c.Holder:
		return Acquired, r.fence, nil
	}
	return Held, 0, nil
}

// take may lose to another claim. A new row's fence starts at the clock, so it
// is above those of a row that expired and was removed.
func (t *table) take(ctx context.Context, c Claim, exists bool) (err error) {
	ttl, kept, later := c.TTL.Milliseconds(), (c.TTL + c.Retention).Milliseconds(), t.syntax.NowPlus
	if exists {
		_, err = t.engine.Write(ctx, "UPDATE "+t.name+" SET holder = ?, fence = fence + 1, done = 0, held_until = "+later+
			", expires_at = "+later+" WHERE entry_key = ? AND "+t.free(), c.Holder, ttl, kept, c.Digest)
		return err
	}
	_, err = t.engine.Write(ctx, "INSERT INTO "+t.name+" (entry_key, "+dialect.KeyColumns+", holder, fence, done, held_until, expires_at)"+
		" VALUES (?, ?, ?, ?, ?, ?, "+fmt.Sprintf(t.syntax.ToMillis, t.syntax.Now)+", 0, "+later+", "+later+")"+expiry.OrKeep(t.engine, t.name),
		c.Digest, []byte(c.Key.Consumer), []byte(c.Key.BizType), []byte(c.Key.BizID), c.Key.ExecuteTime, c.Holder, ttl, kept)
	return err
}

func (t *table) Renew(ctx context.Context, c Claim) (bool, error) {
	n, err := t.engine.Write(ctx, "UPDATE "+t.name+" SET held_until = "+t.syntax.NowPlus+", expires_at = "+t.syntax.NowPlus+
		" WHERE entry_key = ? AND holder = ? AND done = 0", c.TTL.Milliseconds(), (c.TTL + c.Retention).Milliseconds(), c.Digest, c.Holder)
	return n == 1, err
}

// Finish sweeps afterwards, when the time it takes can no longer cost a lease.
func (t *table) Finish(ctx context.Context, c Claim) (bool, error) {
	n, err := t.engine.Write(ctx, "UPDATE "+t.name+" SET done = 1, fingerprint = ?, expires_at = "+t.syntax.NowPlus+
		" WHERE entry_key = ? AND holder = ?", c.Fingerprint, c.Retention.Milliseconds(), c.Digest, c.Holder)
	if n == 1 {
		t.sweeper.Tick(ctx)
	}
	return n == 1, err
}

// Release keeps the row, and with it the fence.
func (t *table) Release(ctx context.Context, c Claim) error {
	_, err := t.engine.Write(ctx, "UPDATE "+t.name+" SET holder = 0, held_until = "+t.syntax.Now+
		" WHERE entry_key = ? AND holder = ? AND done = 0", c.Digest, c.Holder)
	if err == nil {
		t.sweeper.Tick(ctx)
	}
	return err
}
