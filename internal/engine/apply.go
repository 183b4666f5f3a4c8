package engine

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// Work does what the records stand for. fresh holds the indexes of the new
// ones, in order. ctx ends with the transaction.
type Work func(ctx context.Context, tx *Tx, fresh []int) error

// ApplyGroup inserts the claims' records, whose keys must be valid and distinct, and
// runs work for the new ones in the same transaction. After a deadlock or a lost
// connection it starts again. It calls began each time it has a transaction.
//
// It is for messages, and first waits for a place in their share of the pool.
func (e *Engine) ApplyGroup(ctx context.Context, claims []Claim, began func(), work Work) Result {
	if err := e.RefuseNesting(ctx); err != nil {
		return Result{Outcome: Failed, Err: err}
	}
	session, err := e.messages.Enter(ctx, e.db.Pool())
	if err != nil {
		return Result{Outcome: Failed, Err: backoff.Unavailable(fmt.Errorf("begin: %w", err))}
	}
	defer e.messages.Leave(e.db.Pool())
	if subscription.IsClosing(ctx) { // a shutdown waits only for the handlers that have started
		session.Discard()
		return Result{Outcome: Failed, Err: backoff.Unavailable(fmt.Errorf("begin: %w", context.Canceled))}
	}
	a := application{engine: e, records: make([]Record, len(claims)), began: began, work: work, inShare: true, session: session}
	for i := range claims {
		a.records[i] = claims[i].Record
		if fence := claims[i].Fence; fence != nil && !slices.Contains(a.fences, fence) {
			a.fences = append(a.fences, fence)
		}
		if len(claims[i].Unverified) > 0 {
			if a.unverified == nil {
				a.unverified = map[oncemill.Key][]int64{}
			}
			a.unverified[claims[i].Record.Key] = claims[i].Unverified
		}
	}
	return a.run(ctx)
}

// ApplyMessage is [Engine.ApplyGroup] for a message in a transaction of its own. It
// returns the result of that one record, and has claim remember an [Unverified] one.
func (e *Engine) ApplyMessage(ctx context.Context, claim *Claim, work Work) Result {
	result := e.ApplyGroup(ctx, []Claim{*claim}, func() {}, work).For(0)
	claim.Remember(result.Token)
	return result
}

// ApplyCall is [Engine.ApplyMessage] for the service's own calls, which may use all of the pool.
func (e *Engine) ApplyCall(ctx context.Context, record Record, work Work) Result {
	return e.applyNow(ctx, []Record{record}, work).For(0)
}

// InTx runs work in a transaction that no record guards.
func (e *Engine) InTx(ctx context.Context, work func(ctx context.Context, tx *Tx) error) error {
	return e.applyNow(ctx, nil, func(ctx context.Context, tx *Tx, _ []int) error { return work(ctx, tx) }).Err
}

// Maintain is [Engine.InTx] at READ COMMITTED, which sees each commit as it happens, and
// locks no gap that a new claim needs.
func (e *Engine) Maintain(ctx context.Context, work func(ctx context.Context, tx *Tx) error) error {
	a := application{engine: e, isolation: sql.LevelReadCommitted, began: func() {}}
	a.work = func(ctx context.Context, tx *Tx, _ []int) error { return work(ctx, tx) }
	return a.run(ctx).Err
}

func (e *Engine) applyNow(ctx context.Context, records []Record, work Work) Result {
	if err := e.RefuseNesting(ctx); err != nil {
		return Result{Outcome: Failed, Err: err}
	}
	return (&application{engine: e, records: records, began: func() {}, work: work}).run(ctx)
}

// application is the state that the tries of one call share.
type application struct {
	engine  *Engine
	records []Record
	began   func()
	work    Work
	// inShare is set if the call has a place in the messages' share of the pool. The first
	// try uses the session that came with that place, if any did.
	inShare bool
	session database.Session
	// isolation is zero for the level that the store is configured with.
	isolation sql.IsolationLevel
	// fences holds each [Claim.Fence] once.
	fences []Fence
	// unverified holds [Claim.Unverified] by key. It is nearly always nil.
	unverified map[oncemill.Key][]int64
	// unanswered holds the tokens of the tries whose COMMIT got no answer.
	unanswered []int64
	// lostConnections counts towards [database.MaxReconnects].
	lostConnections int
}

func (a *application) run(ctx context.Context) Result {
	for try := 1; ; try++ {
		result, again := a.try(ctx)
		if result.Err == nil {
			return result
		}
		if again && try == triesBeforeWarning {
			a.warnOfRepeats(ctx, result.Err)
		}
		if again && try < database.MaxTries && database.Pause(ctx, try) {
			continue
		}
		if ctx.Err() != nil && !errors.Is(result.Err, ctx.Err()) {
			result.Err = fmt.Errorf("%w: %w", ctx.Err(), result.Err)
		}
		return result
	}
}

// triesBeforeWarning leaves the odd deadlock out of the log, since that is normal.
const triesBeforeWarning = 3

func (a *application) warnOfRepeats(ctx context.Context, err error) {
	attrs := []any{"error", string(tables.ErrorText(err))}
	if len(a.records) > 0 {
		attrs = append(attrs, KeyAttrs(a.records[0].Key)...)
	}
	a.engine.Logger().WarnContext(ctx, "transaction keeps failing, as with deadlocks, and is being started again", attrs...)
}

// try is one transaction: begin, claim, run the work, verify and commit. Whatever
// goes wrong is passed to failure.go, which also says whether to try again at once.
func (a *application) try(ctx context.Context) (_ Result, again bool) {
	t, err := a.engine.begin(ctx, cmp.Or(a.isolation, a.engine.cfg.Isolation), a.session)
	a.session = database.Session{}
	if err != nil {
		return a.stepFailed(err, fmt.Errorf("begin: %w", err))
	}
	defer t.close() // also on a panic
	a.began()
	began := time.Now()

	existing, mark, err := t.claim(a.records)
	if err != nil {
		return a.claimFailed(ctx, t, err)
	}
	outcomes, fresh := a.findRepeats(existing)
	if len(fresh) == 0 && len(a.records) > 0 {
		// There is nothing to write, but the acks will rest on the records that were read.
		if err := t.confirm(t.receipt); err != nil {
			return a.stepFailed(err, err)
		}
		return Result{Outcome: Committed, Records: outcomes}, false
	}
	for _, fence := range a.fences {
		if err := fence.Check(t.ctx, t.tx, began); err != nil {
			return a.stepFailed(err, t.cause(err))
		}
	}
	if err := t.protect(mark); err != nil {
		return a.stepFailed(err, fmt.Errorf("protect the transaction: %w", t.cause(err)))
	}

	if found := t.verify(t.run(a.work, fresh)); found.err != nil {
		return a.workFailed(ctx, t, found, fresh)
	}

	start := time.Now()
	if err := t.commitConfirmed(); err != nil {
		return a.commitFailed(t, err)
	}
	if a.inShare {
		t.passSession()
	}
	if len(fresh) > 0 {
		a.engine.restores.noteCommit(a.records[fresh[0]].Key, t.token)
		a.engine.Observe(ctx, oncemill.Event{
			Kind: oncemill.EventCommitted, Key: oncemill.Key{Consumer: a.records[0].Key.Consumer},
			Count: len(fresh), Duration: time.Since(start),
		})
	}
	return Result{Outcome: Committed, Records: outcomes}, false
}
