package kept

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/tables"
)

// Bulk is one action on many messages.
type Bulk struct {
	Action Action
	// SkipOutOfTurn passes over a waiting message that cannot run now, which is otherwise a failure.
	SkipOutOfTurn bool
	// Around, if it is set, runs each piece of database work, and may queue it or limit its time.
	Around func(ctx context.Context, work func(context.Context) error) error
	// Progress is called after each message, with what [Messages.Do] returned and the result so far.
	Progress func(ref tables.Ref, err error, soFar Result)
}

// Result says what became of each message of a selection.
type Result struct {
	Changed int64
	// Gone counts those that were applied or removed meanwhile.
	Gone int64
	// Stale counts those that were replayed, tried or parked again after they were counted.
	Stale int64
	// Skipped counts those that [Bulk.SkipOutOfTurn] passed over.
	Skipped int64
	Failed  []Failure
	// Untried is those that were left, because the database did not answer or the context had ended.
	Untried []tables.Ref
}

// Tried is the number of messages that have been dealt with, in whatever way.
func (r Result) Tried() int64 { return r.Changed + r.Gone + r.Stale + r.Skipped + int64(len(r.Failed)) }

// Failure is a message that could not be changed.
type Failure struct {
	Ref tables.Ref
	Err error
}

// maxUnanswered is how many messages in a row may fail while the database does not answer.
// It is more than one, because a pool may hold a few dead connections after a short outage.
const maxUnanswered = 5

// DoAll takes an action on each chosen message, the oldest first within each source.
// Replays of one ordering key therefore arrive in the order in which they were parked.
// It goes on past any number of failures, for as long as the database answers.
func (m Messages) DoAll(ctx context.Context, chosen Selection, b Bulk) Result {
	if b.Around == nil {
		b.Around = func(ctx context.Context, work func(context.Context) error) error { return work(ctx) }
	}
	var result Result
	refs, unanswered := oldestFirst(chosen.Refs), 0
	for i, ref := range refs {
		if ctx.Err() != nil || unanswered == maxUnanswered {
			result.Untried = refs[i:]
			break
		}
		err := b.Around(ctx, func(ctx context.Context) error { return m.doChosen(ctx, b.Action, ref, chosen) })
		answered := true
		switch {
		case err == nil:
			result.Changed++
		case errors.Is(err, tables.ErrNotFound):
			result.Gone++
		case errors.Is(err, errStale):
			result.Stale++
		case b.SkipOutOfTurn && errors.Is(err, errOutOfTurn):
			result.Skipped++
		default:
			result.Failed = append(result.Failed, Failure{ref, err})
			answered = b.Around(ctx, m.ping) == nil
		}
		if unanswered++; answered {
			unanswered = 0
		}
		b.Progress(ref, err, result)
	}
	return result
}

func (m Messages) doChosen(ctx context.Context, action Action, ref tables.Ref, chosen Selection) error {
	if action == Replay && chosen.StandIns[ref] {
		action = ReplayAsNew
	}
	// A waiting message fails again and again by itself, which is no reason not to park it.
	if version, counted := chosen.Versions[ref]; counted && action != ParkWaiting {
		m.counted = &version
	}
	return m.Do(ctx, action, ref)
}

var errStale = errors.New("oncemill: the message has changed since it was counted")

// checkUnchanged begins the transaction of a change, and locks the message. So of two
// processes that were given one confirmation, only one changes it.
func (m Messages) checkUnchanged(ctx context.Context, tx dbconn.Querier, ref tables.Ref) error {
	if m.counted == nil {
		return nil
	}
	version, err := m.engine.Tables().Kept(ref.Source).Version(ctx, tx, ref.ID)
	if err == nil && version != *m.counted {
		return errStale
	}
	return err
}

func (m Messages) ping(ctx context.Context) error {
	_, err := m.engine.Tables().Now(ctx)
	return err
}

// oldestFirst sorts by id within each source. The source that was chosen first stays
// first. That cannot reorder messages, since a replayed letter joins the outbox at its end.
func oldestFirst(refs []tables.Ref) []tables.Ref {
	return slices.SortedFunc(slices.Values(refs), func(a, b tables.Ref) int {
		switch a.Source {
		case b.Source:
			return cmp.Compare(a.ID, b.ID)
		case refs[0].Source:
			return -1
		default:
			return 1
		}
	})
}
