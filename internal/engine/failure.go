package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

// failure is why work may not commit.
type failure struct {
	err error
	// leaked is set if writes may have committed without the record.
	leaked bool
	// disconnected is set if the transaction's connection stopped answering.
	disconnected bool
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
		return failure{err: workErr}
	}
	return failure{err: broken(err)}
}

var (
	errCalledEnd      = errors.New("the handler called Commit or Rollback: leave both to the store")
	errCommittedEarly = errors.New("a COMMIT or DDL in the handler committed its record and the writes so far, " +
		"and nothing after that: repeats of this key will be skipped, so check its effects by hand")
)

// ErrStranded explains the outcome [Stranded].
var ErrStranded = oncemill.Permanent(&LeakError{broken(errCommittedEarly).Error()})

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
	if committed {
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
		e.opts.Logger.ErrorContext(ctx, "handler broke its transaction", attrs...)
	}
	class := e.dialect.Classify(f.err)
	switch {
	case f.leaked:
		// Another run would repeat what leaked, or be skipped as a duplicate, so
		// no cause may show through that asks for one.
		return false, oncemill.Permanent(&LeakError{f.err.Error()})
	case probeErr != nil:
		return false, Unavailable(errors.Join(f.err, probeErr))
	case class == dialect.Outage:
		return false, Unavailable(f.err)
	}
	// A message that cuts every connection it is given runs out of tries here,
	// and then counts as failed.
	return class == dialect.Conflict || f.disconnected, f.err
}

// LeakError means that part of a failed transaction's work may have committed.
type LeakError struct{ text string }

func (e *LeakError) Error() string { return e.text }
func (e *LeakError) Unwrap() error { return oncemill.ErrBrokenTx }

// committedBy reports whether the transaction with this token committed its claim.
func (e *Engine) committedBy(ctx context.Context, limit time.Duration, claimed []Record, token int64) (bool, error) {
	if len(claimed) == 0 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	key, layout := claimed[0].Key, e.opts.Layout
	found, err := e.lookup(ctx, e.pool, layout.Records[layout.Shard(key.BizID)].Name, claimed)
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
