package kept

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// Search says which messages to find. Empty fields match everything.
type Search struct {
	// Filter's After is not used.
	Filter tables.Filter
	// Refs, if there are any, are the only messages that can match.
	Refs []tables.Ref
	// Group is a [Group.ID].
	Group string
	// Text is a part of the error. Unlike Filter.Error, it may have been copied from a page.
	Text string
	// UpTo, if it has any, holds the newest message that can match in each source.
	UpTo []tables.Ref
	// Idle leaves out the letters that are being replayed.
	Idle bool
}

// Group is the messages of one consumer that have one kind of error. Parked outbox rows
// are grouped by their topic.
type Group struct {
	// ID is the same in every process.
	ID     string
	Source tables.Source
	// Owner is the consumer, or the topic.
	Owner string
	// Kind is the error, with a blank for each part that may differ.
	Kind string
	// Reason is why its dead letters were kept.
	Reason string
	// ForLetters is set for waiting rows that stand for dead letters.
	ForLetters bool
	// Replaying and StandIns are parts of Count.
	Count, Replaying, StandIns int64
	// First and Last are the earliest and the latest time at which one was parked, or began to wait.
	First, Last time.Time
	// Newest is the one with the highest id.
	Newest tables.Ref
}

// Match is one message that a search found.
type Match struct {
	Ref       tables.Ref
	Replaying bool

	standIn     bool
	group       *Group
	version, at int64
}

// Found is the result of a search.
type Found struct {
	// Matches are in the order of the filter.
	Matches []Match
	// Groups has the largest first.
	Groups []*Group
	// Replaying counts the matches that are being replayed.
	Replaying int64
}

// Find reads the head of every message that s.Filter matches, and groups those that match all of s.
func (m Messages) Find(ctx context.Context, s Search) (Found, error) {
	var found Found
	s.Filter.After = tables.Ref{}
	for _, source := range s.Filter.Sources() {
		matches, err := m.findIn(ctx, source, s)
		if err != nil {
			return Found{}, err
		}
		slices.SortFunc(matches, func(a, b Match) int { return cmp.Compare(a.Ref.ID, b.Ref.ID) })
		if s.Filter.NewestFirst {
			slices.Reverse(matches)
		}
		found.Matches = append(found.Matches, matches...)
	}
	for _, match := range found.Matches {
		if match.group.Count == 0 {
			found.Groups = append(found.Groups, match.group)
		}
		if match.group.add(match); match.Replaying {
			found.Replaying++
		}
	}
	slices.SortStableFunc(found.Groups, func(a, b *Group) int { return cmp.Compare(b.Count, a.Count) })
	return found, nil
}

func (g *Group) add(m Match) {
	at := time.UnixMilli(m.at).UTC()
	if g.Count == 0 || at.Before(g.First) {
		g.First = at
	}
	if at.After(g.Last) {
		g.Last = at
	}
	if m.Ref.ID > g.Newest.ID {
		g.Newest = m.Ref
	}
	if g.Count++; m.Replaying {
		g.Replaying++
	}
	if m.standIn {
		g.StandIns++
	}
}

func (m Messages) findIn(ctx context.Context, source tables.Source, s Search) ([]Match, error) {
	f, named, upTo := s.Filter, idsIn(source, s.Refs), idsIn(source, s.UpTo)
	if (len(s.Refs) > 0 && len(named) == 0) || (len(s.UpTo) > 0 && len(upTo) == 0) {
		return nil, nil
	}
	if len(named) > 0 {
		f = f.Among(named)
	}
	table, text, groups := m.engine.Tables().Kept(source), newPasted(s.Text), grouper{byKey: map[string]*Group{}}
	// undecided holds those whose error may have the text after its head.
	var matches, undecided []Match
	err := table.Heads(ctx, f, func(h *tables.Head) {
		if (s.Idle && h.Replaying) || (len(upTo) > 0 && h.Ref.ID > upTo[0]) {
			return
		}
		to := &matches
		if s.Text != "" && !text.isIn(h.Error) {
			if to = &undecided; len(h.Error) < tables.ErrorHeadBytes {
				return
			}
		}
		if g := groups.of(h); s.Group == "" || s.Group == g.ID {
			*to = append(*to, Match{h.Ref, h.Replaying, h.StandIn, g, h.Version, h.At})
		}
	})
	if err != nil {
		return nil, err
	}
	for chunk := range slices.Chunk(undecided, 5000) {
		ids, byID := make([]int64, len(chunk)), make(map[int64]Match, len(chunk))
		for i, match := range chunk {
			ids[i], byID[match.Ref.ID] = match.Ref.ID, match
		}
		if err := table.Errors(ctx, tables.Filter{Error: text.word}.Among(ids), func(id int64, cause string) {
			if text.isIn(cause) {
				matches = append(matches, byID[id])
			}
		}); err != nil {
			return nil, err
		}
	}
	return matches, nil
}

func idsIn(source tables.Source, refs []tables.Ref) (ids []int64) {
	for _, ref := range refs {
		if ref.Source == source {
			ids = append(ids, ref.ID)
		}
	}
	return ids
}

// grouper finds the groups of one source.
type grouper struct {
	byKey map[string]*Group
	// key is reused, so that a message whose group is known allocates nothing.
	key []byte
}

func (gs *grouper) of(h *tables.Head) *Group {
	forLetter := byte(0)
	if h.ForLetter {
		forLetter = 1
	}
	// A consumer's name, and an outbox row's topic, have at most 255 bytes.
	key := append(gs.key[:0], h.Ref.Source[0], forLetter, byte(len(h.Owner)), byte(len(h.Reason))) //nolint:gosec // see above
	key = append(append(key, h.Owner...), h.Reason...)
	gs.key = appendKind(key, h.Error)
	g := gs.byKey[string(gs.key)]
	if g == nil {
		g = &Group{
			ID: hex.EncodeToString(wire.Sum(gs.key)[:8]), Source: h.Ref.Source, Owner: h.Owner,
			Kind: string(gs.key[len(key):]), Reason: h.Reason, ForLetters: h.ForLetter,
		}
		gs.byKey[string(gs.key)] = g
	}
	return g
}

// Selection returns all the matches, each as it was when it was found.
func (f Found) Selection() Selection {
	chosen := Selection{make([]tables.Ref, len(f.Matches)), map[tables.Ref]bool{}, make(map[tables.Ref]int64, len(f.Matches))}
	for i, m := range f.Matches {
		chosen.Refs[i], chosen.Versions[m.Ref] = m.Ref, m.version
		if m.standIn {
			chosen.StandIns[m.Ref] = true
		}
	}
	return chosen
}
