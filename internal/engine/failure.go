package engine

// This file is where a failure is classified. It takes whatever went wrong in a
// transaction, and gives a [Result]. What the guard then does with the message is in
// middleware/internal/stack/schedule.go, and what a group does is in grouping/decide.go.
//
// A transaction can fail in three places.
//
// In a step of the store's own, such as the claim (stepFailed, claimFailed). No
// handler has run, so the message is not at fault, and the error wraps ErrUnavailable.
//
// In the COMMIT (commitFailed). If the database refused it, nothing has committed. If
// it did not answer, the engine claims the keys again, and the token in the record
// shows whether that COMMIT took effect.
//
// In the work (workFailed). Usually a handler has returned an error, the transaction
// rolls back, and that error is the result. But the error alone proves little. A
// network error may come from the database or from an API that the handler called, and
// a timeout from a slow handler or a frozen server. And a handler that has run COMMIT,
// ROLLBACK or DDL may return no error at all. So the engine asks three questions:
//
//  1. verify: is this still the transaction that was begun?
//  2. checkConnection: does our own connection bear out what looks like an outage?
//  3. probe: after the rollback, is the record there, with this transaction's token?
//     The probe also shows whether the database is up.
//
// classify turns the answers into a result. The first row that fits decides:
//
//	what was found                        outcome          the message
//	the record has committed              CommittedEarly   is parked at once
//	writes leaked, and there's no record  Leaked           is parked at once
//	writes leaked, and the probe failed   CommittedEarly   is parked at once
//	a shutdown, a broken transaction,
//	  and the probe failed                CommittedEarly   is parked at once
//	any other shutdown                    Failed           is nacked
//	the probe failed                      Unverified       waits, and uses no attempt
//	our connection shows an outage        Failed           waits, and uses no attempt
//	anything else                         Failed           uses an attempt
//
// A deadlock or a lost connection is first tried again by the engine itself, up to
// database.MaxTries and database.MaxReconnects times.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// probeLimit is how long a database may take to show that it is up, and
// shutdownProbeLimit how long it may hold up a shutdown.
const probeLimit, shutdownProbeLimit = 5 * time.Second, time.Second

// stepFailed is for a step of the store's own. cause is the database's error, and
// described is the same with the step's name.
func (a *application) stepFailed(cause, described error) (_ Result, again bool) {
	if errors.Is(cause, dbconn.ErrSilent) || errors.Is(cause, dbconn.ErrReadOnly) {
		again = a.mayReconnect()
	} else {
		again = a.engine.classOf(cause) == dialect.Conflict
	}
	return Result{Outcome: Failed, Err: backoff.Unavailable(described)}, again
}

// mayReconnect counts a lost connection, and reports whether another may be tried.
func (a *application) mayReconnect() bool {
	a.lostConnections++
	return a.lostConnections < database.MaxReconnects
}

func (a *application) claimFailed(ctx context.Context, t *Tx, err error) (_ Result, again bool) {
	cause := t.cause(err)
	t.close() // explainClaim may need this place in the pool
	result, again := a.stepFailed(err, fmt.Errorf("claim: %w", a.engine.explainClaim(ctx, cause)))
	return result, again || errors.Is(err, errRecordVanished)
}

// explainClaim names a reshard as the reason why the record table is gone.
func (e *Engine) explainClaim(ctx context.Context, err error) error {
	if e.classOf(err) != dialect.Refused {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	meta, readErr := schema.ReadMeta(ctx, e.db.Pool(), e.db.Dialect(), e.db.Layout())
	if shards := cmp.Or(meta.ReshardTo, meta.Shards); readErr == nil && shards > e.tables.Records.Shards() {
		return fmt.Errorf("the records have been resharded: restart this process with Shards: %d: %w", shards, err)
	}
	return err
}

func (a *application) commitFailed(t *Tx, err error) (_ Result, again bool) {
	class := a.engine.classOf(err)
	if class == dialect.Conflict || class == dialect.Refused { // refused by a deferred constraint, say
		return Result{Outcome: Failed, Err: fmt.Errorf("commit: %w", err)}, class == dialect.Conflict
	}
	// The transaction has committed, has not, or is about to. A SELECT can be wrong
	// about the last, but a new claim waits for the answer. Work that has no record
	// cannot be claimed, so it is not repeated.
	a.unanswered = append(a.unanswered, t.token)
	again = len(a.records) > 0 && (!errors.Is(err, dbconn.ErrSilent) || a.mayReconnect())
	err = fmt.Errorf("commit, which may or may not have taken effect: %w", t.cause(err))
	return Result{Outcome: Failed, Err: backoff.Unavailable(err)}, again
}

// findings is what the engine has learnt about work that must not commit.
type findings struct {
	err error
	// leaked is set if writes may have committed without the record.
	leaked bool
	// aborted is set if an error on the transaction's own connection ended it.
	aborted bool
	// disconnected is set if that connection stopped answering, and the work may try another.
	disconnected bool
	// outage is set if that connection shows that the database is to blame.
	outage bool

	// shuttingDown is set if the caller's context has been cancelled.
	shuttingDown bool
	// recordCommitted is the probe's answer, unless probeErr is set.
	recordCommitted bool
	probeErr        error
}

func (a *application) workFailed(ctx context.Context, t *Tx, f findings, fresh []int) (_ Result, again bool) {
	e := a.engine
	t.checkConnection(&f)
	t.close()
	f.disconnected = f.disconnected && a.mayReconnect()

	f.shuttingDown = errors.Is(ctx.Err(), context.Canceled)
	var keyAttrs []any
	if len(fresh) > 0 { // the records commit together, so one answers for all
		key := a.records[fresh[0]].Key
		keyAttrs = KeyAttrs(key)
		e.probe(ctx, &f, t.token, key)
	}
	if f.committedEarly() {
		f.err, f.leaked = errors.Join(broken(errRecordCommitted), f.err), true
	}
	// A shutdown ends the transaction under a handler that has done nothing wrong.
	if errors.Is(f.err, oncemill.ErrBrokenTx) && (f.leaked || !f.shuttingDown) {
		e.Logger().ErrorContext(ctx, "handler broke its transaction", append([]any{"error", f.err}, keyAttrs...)...)
	}
	return f.classify(t.token, e.classOf(f.err) == dialect.Conflict)
}

// verify examines the transaction once the work has returned workErr. The
// transaction may commit only if the findings have no error.
func (t *Tx) verify(workErr error) findings {
	err := t.ctx.Err()
	if err == nil {
		err = t.protection.Verify(t.ctx)
	}
	switch {
	case errors.Is(err, dialect.ErrLeaked):
		return findings{err: errors.Join(broken(err), workErr), leaked: true}
	case errors.Is(context.Cause(t.ctx), dbconn.ErrReplaced):
		return findings{err: dbconn.ErrReplaced, disconnected: true, outage: true} // workErr is only its echo
	case t.ctx.Err() != nil:
		return findings{err: t.cause(workErr)}
	case err == nil:
		return findings{err: workErr}
	case errors.Is(err, dbconn.ErrTxDone):
		return findings{err: errors.Join(broken(errCalledEnd), workErr)}
	case !errors.Is(err, dialect.ErrEnded):
		return findings{err: errors.Join(workErr, fmt.Errorf("check the transaction: %w", err)), disconnected: true}
	case workErr != nil: // the handler has duly returned the error that ended it
		return findings{err: workErr, aborted: true}
	}
	return findings{err: broken(err)}
}

// CheckOpen returns an error if the transaction is known to have ended, so that
// further handlers would write outside it. It makes no round trip.
func (t *Tx) CheckOpen() error {
	if t.protection.Over != nil && t.protection.Over() {
		return broken(dialect.ErrEnded)
	}
	return nil
}

// checkConnection asks the transaction's connection what the error cannot tell. An
// error that looks like an outage may be from another database that the handler
// uses, so it counts only if our own connection bears it out.
func (t *Tx) checkConnection(f *findings) {
	e := t.engine
	switch {
	case e.classOf(f.err) != dialect.Outage:
	case f.disconnected:
		f.outage = true
	case e.db.Server() != nil && e.db.Server().SaysReadOnly(f.err):
		t.end()
		f.outage = !t.tainted && dbconn.CheckWritable(t.ctx, t.conn) != nil
		f.disconnected = f.outage
	default:
		f.outage = f.aborted
	}
	if t.restsOnReads.Load() && !f.leaked && !errors.Is(f.err, oncemill.ErrBrokenTx) {
		if err := t.confirm(t.receipt); err != nil {
			// The work's own error rests on reads that a failover may undo, so it is left out.
			f.err, f.outage = err, true
		}
	}
}

// probe asks, on another connection, whether a closed transaction committed key's record.
func (e *Engine) probe(ctx context.Context, f *findings, token int64, key oncemill.Key) {
	limit := probeLimit
	if f.shuttingDown {
		limit = shutdownProbeLimit
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	f.recordCommitted, f.probeErr = e.wroteRecord(ctx, token, key)
}

// committedEarly reports whether the record counts as committed. If the probe failed,
// the message's next claim usually finds out. After a leak or in a shutdown there will
// be no next claim, so a broken transaction is then taken to have committed.
func (f *findings) committedEarly() bool {
	if f.probeErr == nil {
		return f.recordCommitted
	}
	return f.leaked || (f.shuttingDown && errors.Is(f.err, oncemill.ErrBrokenTx))
}

// classify is the table at the top of this file. conflict says whether the error is
// a deadlock or the like, which a new transaction may well avoid.
func (f *findings) classify(token int64, conflict bool) (result Result, again bool) {
	switch {
	case f.committedEarly():
		return Result{Outcome: CommittedEarly, Err: partial(CommittedEarly, f.err)}, false
	case f.leaked:
		return Result{Outcome: Leaked, Err: partial(Leaked, f.err)}, false
	case f.shuttingDown:
		result = Result{Outcome: Failed, Err: f.err}
	case f.probeErr != nil:
		result = Result{Outcome: Unverified, Err: backoff.Unavailable(errors.Join(f.err, f.probeErr)), Token: token}
	case f.outage:
		result, again = Result{Outcome: Failed, Err: backoff.Unavailable(f.err)}, f.disconnected
	default:
		result, again = Result{Outcome: Failed, Err: f.err}, conflict || f.disconnected
	}
	// The work may have called another store, and be returning that store's partial
	// commit. Repeating the work would do the same harm there.
	if other, ok := errors.AsType[*partialError](f.err); ok {
		result = Result{Outcome: other.outcome, Err: result.Err}
	}
	return result, again
}

// committedEarlyMark is part of the stored format. Builds for schema version 1 read no
// reason column, and know a letter that was committed early by this text.
const committedEarlyMark = "in the handler committed its record"

var (
	errCalledEnd       = errors.New("the handler called Commit or Rollback: leave both to the store")
	errRecordCommitted = errors.New("a COMMIT or DDL " + committedEarlyMark + " and the writes so far, " +
		"and nothing after that: repeats of this key will be skipped, so check its effects by hand")
)

// ErrCommittedEarly is the error for a record that was committed early by some
// earlier transaction, whose own error is no longer at hand.
var ErrCommittedEarly = partial(CommittedEarly, broken(errRecordCommitted))

func broken(how error) error { return fmt.Errorf("%w: %w", oncemill.ErrBrokenTx, how) }

// partial returns the error for an outcome that is [Outcome.Partial]. It keeps only
// the text of cause. Another run would repeat what leaked, or be skipped as a
// duplicate, so nothing may show through that asks for one, as an outage would.
func partial(outcome Outcome, cause error) error {
	return oncemill.Permanent(&partialError{outcome, cause.Error()})
}

type partialError struct {
	outcome Outcome
	text    string
}

func (e *partialError) Error() string { return e.text }
func (e *partialError) Unwrap() error { return oncemill.ErrBrokenTx }
