package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// failure is why work may not commit.
type failure struct {
	err error
	// leaked is set if writes may have committed without the record.
	leaked bool
	// disconnected is set if the transaction's connection stopped answering, and
	// the work may try another.
	disconnected bool
	// aborted is set if an error on its own connection ended the transaction.
	aborted bool
	// outage is set if that connection shows that the database is to blame.
	outage bool
}

// verify examines the transaction once work has returned workErr.
func (t *Tx) verify(workErr error) failure {
	err := t.ctx.Err()
	if err == nil {
		err = t.protection.Verify(t.ctx)
	}
	switch {
	case errors.Is(err, dialect.ErrLeaked):
		return failure{err: errors.Join(broken(err), workErr), leaked: true}
	case t.ctx.Err() != nil:
		return failure{err: t.cause(workErr)}
	case err == nil:
		return failure{err: workErr}
	case errors.Is(err, dbconn.ErrTxDone):
		return failure{err: errors.Join(broken(errCalledEnd), workErr)}
	case !errors.Is(err, dialect.ErrEnded):
		return failure{err: errors.Join(workErr, fmt.Errorf("check the transaction: %w", err)), disconnected: true}
	case workErr != nil: // the error that ended it, duly returned
		return failure{err: workErr, aborted: true}
	}
	return failure{err: broken(err)}
}

// examine rolls failed work back, and asks its connection what the error cannot
// tell. An error that looks like an outage may be from another database that the
// handler uses, so it counts only if our own connection bears it out.
func (t *Tx) examine(f *failure) {
	e := t.engine
	switch {
	case e.Dialect().Classify(f.err) != dialect.Outage:
	case f.disconnected:
		f.outage = true
	case e.Server() != nil && e.Server().SaysReadOnly(f.err):
		t.end()
		f.outage = !t.tainted && dbconn.CheckWritable(t.ctx, t.conn) != nil
		f.disconnected = f.outage
	default:
		f.outage = f.aborted
	}
	if t.restsOnReads.Load() && !f.leaked && !errors.Is(f.err, oncemill.ErrBrokenTx) {
		if err := t.confirm(t.receipt); err != nil {
			f.err, f.outage = err, true // the work's own error may not stand, so it is left out
		}
	}
}

// Glance returns an error if the transaction is known to have ended, so that
// further handlers would write outside it. It makes no round trip.
func (t *Tx) Glance() error {
	if t.protection.Over != nil && t.protection.Over() {
		return broken(dialect.ErrEnded)
	}
	return nil
}

// strandedMark is part of the stored format: builds for schema version 1 read no
// reason column, and know a letter that was committed early by this text.
const strandedMark = "in the handler committed its record"

var (
	errCalledEnd      = errors.New("the handler called Commit or Rollback: leave both to the store")
	errCommittedEarly = errors.New("a COMMIT or DDL " + strandedMark + " and the writes so far, " +
		"and nothing after that: repeats of this key will be skipped, so check its effects by hand")
)

// ErrStranded explains the outcome [Stranded].
var ErrStranded = oncemill.Permanent(&LeakError{text: broken(errCommittedEarly).Error()})

func broken(how error) error { return fmt.Errorf("%w: %w", oncemill.ErrBrokenTx, how) }

// probeLimit is how long a database may take to show that it is up, and
// lastProbeLimit how long it may hold up a shutdown.
const probeLimit, lastProbeLimit = 5 * time.Second, time.Second

// judge decides whose fault a rolled-back failure was. The error alone cannot
// say: a network error may come from the database or from an API that the
// handler called, and a timeout from a slow handler or a frozen server.
func (e *Engine) judge(ctx context.Context, f failure, claimed []Record, token int64) (again bool, err error) {
	limit, stopping := probeLimit, errors.Is(ctx.Err(), context.Canceled)
	if stopping {
		limit = lastProbeLimit
	}
	committed, probeErr := e.committedBy(ctx, limit, claimed, token)
	// With no later claim to ask, a broken transaction is taken to have committed.
	if committed || (probeErr != nil && (f.leaked || (stopping && errors.Is(f.err, oncemill.ErrBrokenTx)))) {
		f.err, f.leaked = errors.Join(broken(errCommittedEarly), f.err), true
	}
	if stopping && !f.leaked {
		return false, f.err
	}
	if errors.Is(f.err, oncemill.ErrBrokenTx) {
		attrs := []any{"error", f.err}
		if len(claimed) > 0 {
			attrs = append(attrs, KeyAttrs(claimed[0].Key)...)
		}
		e.Logger().ErrorContext(ctx, "handler broke its transaction", attrs...)
	}
	switch {
	case f.leaked:
		// Another run would repeat what leaked, or be skipped as a duplicate, so
		// no cause may show through that asks for one.
		return false, oncemill.Permanent(&LeakError{text: f.err.Error(), Unclaimed: !committed && probeErr == nil})
	case probeErr != nil:
		return false, backoff.Unavailable(&UncheckedError{errors.Join(f.err, probeErr), token})
	case f.outage:
		return f.disconnected, backoff.Unavailable(f.err)
	}
	return e.Dialect().Classify(f.err) == dialect.Conflict || f.disconnected, f.err
}

// explainClaim names a reshard as the reason why the record table is gone.
func (e *Engine) explainClaim(ctx context.Context, err error) error {
	if e.Dialect().Classify(err) != dialect.Refused {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	meta, readErr := schema.ReadMeta(ctx, e.Pool(), e.Dialect(), e.Layout())
	if shards := cmp.Or(meta.ReshardTo, meta.Shards); readErr == nil && shards > len(e.Layout().Records) {
		return fmt.Errorf("the records have been resharded: restart this process with Shards: %d: %w", shards, err)
	}
	return err
}

// LeakError means that part of a failed transaction's work may have committed.
type LeakError struct {
	text string
	// Unclaimed is set if the records are known not to have committed.
	Unclaimed bool
}

func (e *LeakError) Error() string { return e.text }
func (e *LeakError) Unwrap() error { return oncemill.ErrBrokenTx }

// UncheckedError means that the database could not say whether failed work had
// committed its transaction. Token belongs in Abandoned for the next claim.
type UncheckedError struct {
	error
	Token int64
}

func (e *UncheckedError) Unwrap() error { return e.error }

// committedBy reports whether the transaction with this token committed its claim.
func (e *Engine) committedBy(ctx context.Context, limit time.Duration, claimed []Record, token int64) (bool, error) {
	if len(claimed) == 0 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	key, layout := claimed[0].Key, e.Layout()
	found, err := e.lookup(ctx, e.Pool(), layout.RecordsOf(key.BizID), claimed)
	return found[key].token == token, err
}

// KeyAttrs returns a key as log attributes.
func KeyAttrs(key oncemill.Key) []any {
	attrs := []any{"consumer", key.Consumer, "bizType", key.BizType, "bizId", key.BizID}
	if key.ExecuteTime != 0 {
		attrs = append(attrs, "executeTime", key.ExecuteTime)
	}
	return attrs
}
