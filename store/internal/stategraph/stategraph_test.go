package stategraph_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/oncemill/oncemill/store/internal/stategraph"
)

func TestRefusals(t *testing.T) {
	wide := map[string][]string{}
	for i := range stategraph.MaxStates {
		wide["start"] = append(wide["start"], strconv.Itoa(i))
	}
	for want, moves := range map[string]map[string][]string{
		"no moves":      nil,
		`return to "a"`: {"a": {"a"}},
		`return to "b"`: {"a": {"b"}, "b": {"c"}, "c": {"d"}, "d": {"b"}},
		`state ""`:      {"a": {""}},
		"255 bytes":     {"a": {strings.Repeat("b", 256)}},
		"257 states":    wide,
	} {
		_, err := stategraph.New(moves)
		assert.ErrorContains(t, err, want)
	}
}

// TestJudge checks each verdict against a list of every history that a row can have.
func TestJudge(t *testing.T) {
	seen := map[stategraph.Verdict]bool{}
	for seed := range 200 {
		// Moves follow a shuffled order, so there is no cycle and names say nothing.
		states := strings.Split("abcdef", "")
		rand.New(rand.NewPCG(uint64(seed), 0)).Shuffle(len(states), func(i, j int) { states[i], states[j] = states[j], states[i] })
		edges := rapid.SliceOfN(rapid.Bool(), 36, 36).Example(seed)
		moves, entered := map[string][]string{}, map[string]bool{}
		for i, from := range states {
			moves[from] = nil
			for j := i + 1; j < len(states); j++ {
				if edges[6*i+j] {
					moves[from], entered[states[j]] = append(moves[from], states[j]), true
				}
			}
		}
		histories := map[string][]string{}
		var walk func(history string)
		walk = func(history string) {
			last := history[len(history)-1:]
			histories[last] = append(histories[last], history)
			for _, next := range moves[last] {
				walk(history + next)
			}
		}
		for _, s := range states {
			if !entered[s] {
				walk(s)
			}
		}
		via := func(end, s string) int {
			return len(slices.DeleteFunc(slices.Clone(histories[end]), func(h string) bool { return !strings.Contains(h, s) }))
		}

		g, err := stategraph.New(moves)
		require.NoError(t, err)
		for _, current := range states {
			require.Equal(t, stategraph.Illegal, g.Judge("unknown", current))
			for _, target := range states {
				want := stategraph.Illegal
				switch {
				case slices.Contains(moves[current], target):
					want = stategraph.Legal
				case via(current, target) == len(histories[current]):
					want = stategraph.Passed
				case via(current, target) > 0:
					want = stategraph.Bypassed
				case via(target, current) > 0:
					want = stategraph.Early
				}
				require.Equal(t, want, g.Judge(current, target), "%s to %s in %v", current, target, moves)
				seen[want] = true
			}
		}
	}
	assert.Len(t, seen, 5)
}
