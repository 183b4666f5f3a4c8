package middleware

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
)

// group is messages that share one claim and one commit. It uses no savepoints:
// rolling back to one would leave that message's claim in place. When a member
// fails, all roll back, and the others run again without it.
type group struct {
	*grouper
	members []*member
	ctx     context.Context
	cancel  context.CancelFunc

	// The grouper's lock guards the fields from here to abandoned.
	watchdog *time.Timer
	// since is when the present step began, or zero once only the commit is left.
	since time.Time
	// running is the index of the member whose handler is running or has failed, or -1.
	running int
	// token is the transaction's, from its first handler until its commit.
	token int64
	// claiming is set until the first handler starts.
	claiming bool
	// left is set once the group has given up its lane, and abandoned once the
	// watchdog has taken every member but the running one away.
	left, abandoned bool

	rounds int
	// fresh holds the indexes of the members that the last round claimed.
	fresh []int
	took  time.Duration
	// broke is set if the transaction was whole before the running member, and not after it.
	broke bool
}

func (g *group) run() {
	defer g.cancel()
	records := make([]engine.Record, len(g.members))
	for i, m := range g.members {
		records[i] = m.record
	}
	var outcomes []engine.Outcome
	err := errExited // unless the call returns
	defer g.locked(func() {
		if g.watchdog != nil {
			g.watchdog.Stop()
		}
		g.since = time.Time{}
		g.leave()
		if errors.Is(err, errExited) {
			g.disown()
		}
		g.finish(outcomes, err)
	})
	outcomes, err = g.handler.engine.ApplyWatched(g.ctx, records, g.began, g.work)
}

// began starts the watchdog. It must not time the wait for a connection, which
// sending the members off alone would only lengthen.
func (g *group) began() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watchdog == nil {
		g.since, g.claiming = time.Now(), true
		g.watchdog = time.AfterFunc(patience, func() { g.locked(g.check) })
	}
}

func (g *group) work(ctx context.Context, tx *engine.Tx, fresh []int) error {
	if g.rounds++; g.rounds > 1 { // the store has started again, most likely after a deadlock
		g.locked(g.pacer.clashed)
	}
	g.fresh, g.broke = fresh, false
	start := time.Now()
	defer func() { g.took = time.Since(start) }()
	if err := g.runHandlers(ctx, tx, fresh); err != nil {
		return err
	}
	if !g.step(-1, time.Time{}, 0) {
		return context.Canceled
	}
	return nil
}

func (g *group) runHandlers(ctx context.Context, tx *engine.Tx, fresh []int) error {
	jobs := make([]*job, len(fresh))
	for n, i := range fresh {
		jobs[n] = g.members[i].job
	}
	if g.handler.batch != nil {
		if !g.step(-1, time.Now(), tx.Token()) {
			return context.Canceled
		}
		return g.handler.run(ctx, tx, jobs)
	}
	for n, i := range fresh {
		if !g.step(i, time.Now(), tx.Token()) {
			return context.Canceled
		}
		err := recovering(func() error { return g.handler.run(withValues{ctx, jobs[n].ctx}, tx, jobs[n:n+1]) })
		ended := tx.Glance()
		if g.broke = ended != nil; g.broke || err != nil {
			return cmp.Or(err, ended)
		}
	}
	return nil
}

// step tells the watchdog what the group is doing, and reports whether to go on.
func (g *group) step(running int, since time.Time, token int64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running, g.since, g.token, g.claiming = running, since, token, false
	return true
}

// check is the watchdog. It frees the neighbours of a slow step without waiting
// for it, since a handler may ignore its context.
func (g *group) check() {
	if g.since.IsZero() {
		return
	}
	limit := patience
	if g.claiming {
		limit = claimPatience
	}
	if wait := limit - time.Since(g.since); wait > 0 {
		g.watchdog.Reset(min(wait, patience))
		return
	}
	g.leave()
	switch {
	case len(g.members) == 1:
	case g.claiming: // one key is locked by a slow copy elsewhere
		g.abandoned = true
		g.cancel()
		dismiss(g.members, verdict{alone: true})
	case g.running >= 0:
		g.abandoned = true
		g.cancel()
		g.disown()
		g.pacer.clashed()
		g.requeue(g.members[:g.running], g.members[g.running+1:])
	}
}

// disown covers a cancelled transaction, which nobody examines: if a handler had
// committed it, members that never ran would pass for duplicates.
func (g *group) disown() {
	if g.token == 0 {
		return
	}
	for _, m := range g.members {
		m.record.Abandoned = append(m.record.Abandoned, g.token)
	}
}

func (g *group) leave() {
	if !g.left {
		g.left = true
		g.busy--
	}
}

func (g *group) finish(outcomes []engine.Outcome, err error) {
	leak := g.noteLeak(err)
	if err != nil && !g.abandoned {
		for _, m := range g.members {
			m.noteUnchecked(err)
		}
	}
	half := len(g.members) / 2
	switch {
	case g.abandoned:
		if g.running >= 0 {
			dismiss(g.members[g.running:][:1], verdict{alone: leak == nil, err: err})
		}
	case err == nil:
		if g.rounds > 0 {
			g.pacer.committed(g.took)
		} else {
			g.pacer.skipped()
		}
		for i := range g.members {
			dismiss(g.members[i:i+1], verdict{outcome: outcomes[i]})
		}
	case leak != nil && leak.Unclaimed && g.broke: // the others wrote only inside the transaction
		g.requeue(g.members[:g.running], g.members[g.running+1:])
		dismiss(g.members[g.running:][:1], verdict{err: err})
	case leak != nil:
		claimed, repeats := g.split()
		g.requeue(repeats)
		dismiss(claimed, verdict{err: err})
	case g.ctx.Err() != nil: // a member's context ended
		g.disown()
		g.requeue(g.members)
	case half == 0:
		dismiss(g.members, verdict{err: err})
	case g.running >= 0:
		// A neighbour may have caused its failure, so only a run alone counts against it.
		g.requeue(g.members[:g.running], g.members[g.running+1:])
		dismiss(g.members[g.running:][:1], verdict{alone: true})
	case g.rounds == 0 && errors.Is(err, oncemill.ErrUnavailable):
		dismiss(g.members, verdict{err: err})
	default:
		g.requeue(g.members[:half], g.members[half:])
	}
}

// split parts the members whose records the last round wrote from those that had one.
func (g *group) split() (claimed, repeats []*member) {
	for i, m := range g.members {
		if _, fresh := slices.BinarySearch(g.fresh, i); fresh {
			claimed = append(claimed, m)
		} else {
			repeats = append(repeats, m)
		}
	}
	return claimed, repeats
}

// noteLeak ends grouping for a handler that has committed part of a transaction.
func (gr *grouper) noteLeak(err error) *engine.LeakError {
	leak, leaked := errors.AsType[*engine.LeakError](err)
	gr.pacer.off = gr.pacer.off || leaked
	return leak
}
