package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Work does what the records stand for. fresh holds the indexes of the new
// ones, in order. ctx ends with the transaction.
type Work func(ctx context.Context, tx *Tx, fresh []int) error

// Apply claims the records, whose keys must be valid and distinct, and runs
// work for the new ones in the same transaction. After a deadlock or a lost
// connection it starts again. An error that is no fault of the work wraps
// [oncemill.ErrUnavailable]. A failover cannot undo the outcomes that it returns.
//
// It is for messages, and first waits for a place in their share of the pool.
func (e *Engine) Apply(ctx context.Context, records []Record, work Work) ([]Outcome, error) {
	return e.ApplyWatched(ctx, records, func() {}, work)
}

// ApplyWatched is [Engine.Apply], and calls began each time it has a transaction.
func (e *Engine) ApplyWatched(ctx context.Context, records []Record, began func(), work Work) ([]Outcome, error) {
	if err := e.RefuseNesting(ctx); err != nil {
		return nil, err
	}
	if err := e.messages.Enter(ctx, e.Pool()); err != nil {
		return nil, backoff.Unavailable(fmt.Errorf("begin: %w", err))
	}
	defer e.messages.Leave(e.Pool())
	return (&application{engine: e, records: records, began: began, work: work}).run(ctx)
}

// ApplyNow is [Engine.Apply] for the service's own calls, which may use all of the pool.
func (e *Engine) ApplyNow(ctx context.Context, records []Record, work Work) ([]Outcome, error) {
	if err := e.RefuseNesting(ctx); err != nil {
		return nil, err
	}
	return (&application{engine: e, records: records, began: func() {}, work: work}).run(ctx)
}

// InTx runs work in a transaction that no record guards.
func (e *Engine) InTx(ctx context.Context, work func(ctx context.Context, tx *Tx) error) error {
	_, err := e.ApplyNow(ctx, nil, func(ctx context.Context, tx *Tx, _ []int) error { return work(ctx, tx) })
	return err
}

// application is the state that the tries of one Apply share.
type application struct {
	engine   *Engine
	records  []Record
	began    func()
	work     Work
	outcomes []Outcome
	// doubtful holds the tokens of tries whose COMMIT was not answered.
	doubtful []int64
	// cuts counts the connections that have been lost.
	cuts int
}

func (a *application) run(ctx context.Context) ([]Outcome, error) {
	for try := 1; ; try++ {
		again, err := a.try(ctx)
		switch {
		case err == nil:
			return a.outcomes, nil
		case again && try < database.MaxTries && database.Pause(ctx, try):
		case ctx.Err() != nil && !errors.Is(err, ctx.Err()):
			return nil, fmt.Errorf("%w: %w", ctx.Err(), err)
		default:
			return nil, err
		}
	}
}

func (a *application) try(ctx context.Context) (again bool, err error) {
	e := a.engine
	t, err := e.begin(ctx, e.cfg.Isolation)
	if err != nil {
		return a.worthRepeating(err), backoff.Unavailable(fmt.Errorf("begin: %w", err))
	}
	defer t.close() // also on a panic
	a.began()

	existing, txID, err := t.claim(a.records)
	if err != nil {
		again = a.worthRepeating(err) || errors.Is(err, errRecordVanished)
		err = t.cause(err)
		t.close()
		return again, backoff.Unavailable(fmt.Errorf("claim: %w", e.explainClaim(ctx, err)))
	}
	fresh := a.sort(existing)
	if len(fresh) == 0 && len(a.records) > 0 {
		err := t.confirm(t.receipt)
		return a.worthRepeating(err), backoff.Unavailable(err)
	}
	if err := t.protect(txID); err != nil {
		return a.worthRepeating(err), backoff.Unavailable(fmt.Errorf("protect the transaction: %w", t.cause(err)))
	}

	if f := t.verify(a.work(t.ctx, t, fresh)); f.err != nil {
		t.examine(&f)
		t.close()
		if f.disconnected {
			f.disconnected = a.mayReconnect()
		}
		var claimed []Record
		if len(fresh) > 0 {
			claimed = a.records[fresh[0]:][:1]
		}
		return e.judge(ctx, f, claimed, t.token)
	}
	return a.commit(ctx, t, fresh)
}

// worthRepeating reports whether a step of the store's own may succeed at once in
// a new transaction.
func (a *application) worthRepeating(err error) bool {
	if errors.Is(err, dbconn.ErrSilent) || errors.Is(err, dbconn.ErrReadOnly) {
		return a.mayReconnect()
	}
	return a.engine.Dialect().Classify(err) == dialect.Conflict
}

func (a *application) mayReconnect() bool {
	a.cuts++
	return a.cuts < database.MaxReconnects
}

// sort fills in the outcomes, and returns the indexes of the new records.
func (a *application) sort(existing map[oncemill.Key]stored) []int {
	a.outcomes = make([]Outcome, len(a.records))
	fresh := make([]int, 0, len(a.records)-len(existing))
	for i := range a.records {
		switch s, ok := existing[a.records[i].Key]; {
		case !ok:
			fresh = append(fresh, i)
		case slices.Contains(a.records[i].Abandoned, s.token):
			a.outcomes[i] = Stranded
		case !slices.Contains(a.doubtful, s.token):
			a.outcomes[i] = Repeat(s.fingerprint, a.records[i].Fingerprint)
		}
	}
	return fresh
}

func (a *application) commit(ctx context.Context, t *Tx, fresh []int) (again bool, err error) {
	e := a.engine
	start := time.Now()
	if err = t.commitConfirmed(); err == nil {
		if len(fresh) > 0 {
			e.history.newest.Store(&commitMark{a.records[fresh[0]].Key, t.token})
			e.Observe(ctx, oncemill.Event{
				Kind: oncemill.EventCommitted, Key: oncemill.Key{Consumer: a.records[0].Key.Consumer},
				Count: len(fresh), Duration: time.Since(start),
			})
		}
		return false, nil
	}
	switch e.Dialect().Classify(err) {
	case dialect.Conflict:
		return true, fmt.Errorf("commit: %w", err)
	case dialect.Refused: // a deferred constraint, say
		return false, fmt.Errorf("commit: %w", err)
	default:
		// It has committed, has not, or is about to. A SELECT can be wrong about
		// the last; a new claim waits for the answer.
		a.doubtful = append(a.doubtful, t.token)
		again = len(a.records) > 0 && (!errors.Is(err, dbconn.ErrSilent) || a.mayReconnect())
		return again, backoff.Unavailable(fmt.Errorf("commit, which may or may not have taken effect: %w", t.cause(err)))
	}
}
