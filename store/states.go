package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/store/internal/stategraph"
)

// ErrIllegalMove means that a row can never make a move. It is permanent.
var ErrIllegalMove = oncemill.Permanent(errors.New("oncemill: illegal move"))

// ErrMovedOn means that a row will never again be in the state that
// [States.MoveFrom] named. It is permanent, so a handler that expects this, as a
// timer does, returns nil in its place.
var ErrMovedOn = oncemill.Permanent(errors.New("oncemill: the row has moved on"))

// StatesConfig describes a state column in one of your tables. Names are quoted,
// so on PostgreSQL their case matters.
type StatesConfig struct {
	// Table is "name" or "schema.name".
	Table string
	// IDColumn is a unique column. The default is "id".
	IDColumn string
	// StateColumn holds the state. The default is "status".
	StateColumn string
	// Moves lists the states that may follow each state, up to 256 states in all.
	// No chain of moves may return to where it began. Rows start in a state that
	// no move leads to.
	Moves map[string][]string
}

// States moves rows along declared states, each move at most once. It is safe
// for concurrent use.
type States struct {
	table userTable
	graph stategraph.Graph
}

// States checks cfg, and that its table has those columns and can roll back.
func (s *Store) States(ctx context.Context, cfg StatesConfig) (*States, error) {
	graph, err := stategraph.New(cfg.Moves)
	if err != nil {
		return nil, fmt.Errorf("store: StatesConfig.Moves %w", err)
	}
	table, err := s.openTable(ctx, cfg.Table, cmp.Or(cfg.IDColumn, "id"), "StateColumn", cmp.Or(cfg.StateColumn, "status"))
	if err != nil {
		return nil, fmt.Errorf("store: StatesConfig: %w", err)
	}
	return &States{table, graph}, nil
}

// Move puts the row with that id in the state to, through the transaction in
// ctx. id must be of the column's own type. A handler returns the error, and
// makes the move's other effects only if moved is true:
//
//   - true, nil: this call made the move.
//   - false, nil: the row is in that state, or must have been through it.
//   - [ErrTooEarly]: another move has to come first.
//   - [ErrIllegalMove]: the row cannot get there, and may never have been there.
//   - [ErrNoRow]: no row has the id.
func (s *States) Move(ctx context.Context, id any, to string) (moved bool, err error) {
	if !s.graph.Has(to) {
		return false, fmt.Errorf("%w: %.80q is not a declared state", ErrIllegalMove, to)
	}
	return s.move(ctx, id, to, func(row, current string) (bool, error) {
		switch s.graph.Judge(current, to) {
		case stategraph.Legal:
			return true, nil
		case stategraph.Passed:
			return false, nil
		case stategraph.Early:
			return false, fmt.Errorf("%w: %s is %q, and needs another move before %q", ErrTooEarly, row, current, to)
		case stategraph.Bypassed:
			// Acking would lose, say, the payment for an order that was cancelled unpaid.
			return false, fmt.Errorf("%w: %s is %q, which it can reach without having been %q", ErrIllegalMove, row, current, to)
		default:
			return false, fmt.Errorf("%w: %s is %.80q, which does not lead to %q", ErrIllegalMove, row, current, to)
		}
	})
}

// MoveFrom is [States.Move] for a move that must start in the state from, such as
// "cancel the order if it is still unpaid":
//
//   - true, nil: this call made the move.
//   - false, nil: the row is in the state to, or must have been through it.
//   - [ErrTooEarly]: the row has yet to reach from.
//   - [ErrMovedOn]: the row has left from, or gone around it.
//   - [ErrIllegalMove]: the move, or the row's state, is not declared.
//   - [ErrNoRow]: no row has the id.
func (s *States) MoveFrom(ctx context.Context, id any, from, to string) (moved bool, err error) {
	if s.graph.Judge(from, to) != stategraph.Legal {
		return false, fmt.Errorf("%w: %.80q to %.80q is not a declared move", ErrIllegalMove, from, to)
	}
	return s.move(ctx, id, to, func(row, current string) (bool, error) {
		switch toStart := s.graph.Judge(current, from); {
		case current == from:
			return true, nil
		case !s.graph.Has(current):
			return false, fmt.Errorf("%w: %s is %.80q, which is not a declared state", ErrIllegalMove, row, current)
		case s.graph.Judge(current, to) == stategraph.Passed:
			return false, nil
		case toStart == stategraph.Legal || toStart == stategraph.Early:
			return false, fmt.Errorf("%w: %s is %q, and not yet %q", ErrTooEarly, row, current, from)
		default:
			return false, fmt.Errorf("%w: %s is %q, not %q", ErrMovedOn, row, current, from)
		}
	})
}

// move locks the row, and puts it in the state to if allowed says so of its current state.
func (s *States) move(ctx context.Context, id any, to string, allowed func(row, current string) (bool, error)) (moved bool, err error) {
	t := s.table
	tx, err := t.engine.TxFrom(ctx)
	if err != nil {
		return false, err
	}
	var current sql.NullString
	if err := t.lock(ctx, tx, id, &current); err != nil {
		return false, err
	}
	if ok, err := allowed(t.row(id), current.String); !ok {
		return false, err
	}
	err = t.update(ctx, tx, id, current.String, t.column+" = ?", to)
	return err == nil, err
}
