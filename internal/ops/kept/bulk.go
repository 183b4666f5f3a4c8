package kept

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/oncemill/oncemill/internal/tables"
)

// Selection is the messages that a person has chosen to change.
type Selection struct {
	Refs []tables.Ref
	// StandIns holds those of Refs that are dead letters with no usable id. Show the
	// person [StandInRisk] before replaying them: [Messages.DoAll] takes that as agreed.
	StandIns map[tables.Ref]bool
}

// NewSelection returns an empty selection.
func NewSelection() Selection { return Selection{[]tables.Ref{}, map[tables.Ref]bool{}} }

// Add puts a message into the selection.
func (s *Selection) Add(ref tables.Ref, bizID string) {
	s.Refs = append(s.Refs, ref)
	if ref.Source == tables.FromConsumer && tables.IsStandIn(bizID) {
		s.StandIns[ref] = true
	}
}

// Select names all that match now. A bulk change works from this list, so it
// never touches a message that was parked after the person agreed.
func (m Messages) Select(ctx context.Context, f tables.Filter) (Selection, error) {
	chosen := NewSelection()
	for _, source := range f.Sources() {
		if err := m.engine.Tables().Kept(source).Names(ctx, f, chosen.Add); err != nil {
			return chosen, err
		}
	}
	return chosen, nil
}

// Bulk is one action on many messages.
type Bulk struct {
	Action Action
	// MaxFailures is how many messages may fail before the rest are left alone. It is at least 1.
	MaxFailures int
	// SkipOutOfTurn passes over a waiting message that cannot run now, which is otherwise a failure.
	SkipOutOfTurn bool
	// Progress is called after each message, with what [Messages.Do] returned.
	Progress func(tables.Ref, error)
}

// Result says what became of each message of a selection.
type Result struct {
	Changed int64
	// Gone counts those that were applied or removed meanwhile.
	Gone int64
	// Skipped counts those that [Bulk.SkipOutOfTurn] passed over.
	Skipped int64
	Failed  []Failure
	// Untried is those that were left, because too many had failed or the context had ended.
	Untried []tables.Ref
}

// Failure is a message that could not be changed.
type Failure struct {
	Ref tables.Ref
	Err error
}

// DoAll takes an action on each chosen message, the oldest first within each source.
// Replays of one ordering key therefore arrive in the order in which they were parked.
func (m Messages) DoAll(ctx context.Context, chosen Selection, b Bulk) Result {
	var result Result
	refs := oldestFirst(chosen.Refs)
	for i, ref := range refs {
		if ctx.Err() != nil || len(result.Failed) == b.MaxFailures {
			result.Untried = refs[i:]
			break
		}
		action := b.Action
		if action == Replay && chosen.StandIns[ref] {
			action = ReplayAsNew
		}
		err := m.Do(ctx, action, ref)
		switch {
		case err == nil:
			result.Changed++
		case errors.Is(err, tables.ErrNotFound):
			result.Gone++
		case b.SkipOutOfTurn && errors.Is(err, errOutOfTurn):
			result.Skipped++
		default:
			result.Failed = append(result.Failed, Failure{ref, err})
		}
		b.Progress(ref, err)
	}
	return result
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
