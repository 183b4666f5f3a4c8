// Package stategraph judges a move between two states from the legal moves alone.
package stategraph

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Limits on what may be declared.
const (
	MaxStates     = 256
	MaxStateBytes = 255
)

// Verdict is what a row's state says about a move.
type Verdict int

const (
	// Illegal means that neither state leads to the other, or that one is unknown.
	Illegal Verdict = iota
	// Legal means that the move is declared.
	Legal
	// Passed means that the row is in the target state, or must have been in it.
	Passed
	// Early means that other moves can still bring the row to the target.
	Early
	// Bypassed means that the row is beyond the target, and may have gone around it.
	Bypassed
)

type set map[string]bool

// Graph is a set of moves with no cycle.
type Graph map[string]*state

type state struct {
	// from holds the states one move before this one, and before those any number
	// of moves before it. through holds those on every way here, itself included.
	from, before, through set
}

// New checks moves, which lists the states that may follow each state.
func New(moves map[string][]string) (Graph, error) {
	g := Graph{}
	for from, targets := range moves {
		g.add(from)
		for _, to := range targets {
			g.add(to).from[from] = true
		}
	}
	switch {
	case len(g) == 0:
		return nil, errors.New("has no moves")
	case len(g) > MaxStates:
		return nil, fmt.Errorf("has %d states, and the limit is %d", len(g), MaxStates)
	}
	for _, name := range slices.Sorted(maps.Keys(g)) {
		if name == "" || len(name) > MaxStateBytes {
			return nil, fmt.Errorf("has the state %.40q, which is not 1 to %d bytes", name, MaxStateBytes)
		}
		if err := g.trace(name); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g Graph) add(name string) *state {
	if g[name] == nil {
		g[name] = &state{from: set{}}
	}
	return g[name]
}

// trace fills in before when it starts on a state, and through when it is done.
func (g Graph) trace(name string) error {
	s := g[name]
	switch {
	case s.through != nil:
		return nil
	case s.before != nil:
		return fmt.Errorf("can return to %q, so a late repeat would look like a new move: use a version column", name)
	}
	s.before = maps.Clone(s.from)
	through := set{}
	for i, from := range slices.Sorted(maps.Keys(s.from)) {
		if err := g.trace(from); err != nil {
			return err
		}
		maps.Copy(s.before, g[from].before)
		if i == 0 {
			maps.Copy(through, g[from].through)
		}
		maps.DeleteFunc(through, func(other string, _ bool) bool { return !g[from].through[other] })
	}
	through[name] = true
	s.through = through
	return nil
}

// Has reports whether the state was declared.
func (g Graph) Has(name string) bool { return g[name] != nil }

// Judge says what a row in the current state makes of a move to target.
func (g Graph) Judge(current, target string) Verdict {
	switch here, there := g[current], g[target]; {
	case here == nil || there == nil:
		return Illegal
	case there.from[current]:
		return Legal
	case here.through[target]:
		return Passed
	case there.before[current]:
		return Early
	case here.before[target]:
		return Bypassed
	}
	return Illegal
}
