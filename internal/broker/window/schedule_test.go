package window

import (
	"flag"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The seed is fixed unless -rapid.seed is given.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

type phase int

const (
	waiting phase = iota
	offered
	taken
)

type modelEntry struct {
	key   string
	phase phase
}

// The model is the list of live entries, in the order in which they were added.
func TestScheduleKeepsKeysInOrderAndNeverIdles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s schedule[*modelEntry]
		var live []*modelEntry
		in := func(p phase) []*modelEntry {
			return slices.DeleteFunc(slices.Clone(live), func(e *modelEntry) bool { return e.phase != p })
		}
		pick := func(t *rapid.T, from []*modelEntry) *modelEntry {
			if len(from) == 0 {
				t.Skip("no entry in that phase")
			}
			return from[rapid.IntRange(0, len(from)-1).Draw(t, "entry")]
		}
		isHead := func(e *modelEntry) bool {
			return e.key == "" || live[slices.IndexFunc(live, func(o *modelEntry) bool { return o.key == e.key })] == e
		}
		remove := func(e *modelEntry) {
			s.remove(e.key, e)
			live = slices.DeleteFunc(live, func(o *modelEntry) bool { return o == e })
		}
		add := func(t *rapid.T) {
			e := &modelEntry{key: rapid.SampledFrom([]string{"", "a", "b", "c"}).Draw(t, "key")}
			live = append(live, e)
			s.add(e.key, e)
		}

		t.Repeat(map[string]func(*rapid.T){
			"add":      add,
			"add more": add,
			"take": func(t *rapid.T) {
				pick(t, in(offered)).phase = taken
				s.taken()
			},
			"nack": func(t *rapid.T) {
				e := pick(t, in(taken))
				e.phase = waiting
				s.retry(e)
			},
			"ack":     func(t *rapid.T) { remove(pick(t, in(taken))) },
			"release": func(t *rapid.T) { remove(pick(t, live)) },
			"": func(t *rapid.T) {
				if e, ok := s.next(); ok {
					require.True(t, slices.Contains(in(waiting), e), "offered an entry that is gone or already out")
					require.True(t, isHead(e), "offered an entry that is behind another of its key")
					e.phase = offered
				}
				require.LessOrEqual(t, len(in(offered)), 1)
				if len(in(offered)) == 0 {
					require.False(t, slices.ContainsFunc(in(waiting), isHead), "an entry could go, but none is offered")
				}
			},
		})

		for len(live) > 0 {
			remove(live[0])
		}
		require.Empty(t, s.byKey, "a key with no entries was kept")
		require.Empty(t, s.ready)
	})
}

func TestOffsetsNeverPassAnUnackedOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var o Offsets
		var unacked []int64
		last := int64(-1)
		t.Repeat(map[string]func(*rapid.T){
			"track": func(t *rapid.T) {
				last += rapid.Int64Range(1, 3).Draw(t, "step")
				unacked = append(unacked, last)
				o.Track(last)
			},
			"ack any offset, even twice": func(t *rapid.T) {
				offset := rapid.Int64Range(-1, last).Draw(t, "offset")
				unacked = slices.DeleteFunc(unacked, func(u int64) bool { return u == offset })
				got := o.Ack(offset)
				next, _ := o.Next()
				require.Equal(t, next, got)
			},
			"": func(t *rapid.T) {
				next, ok := o.Next()
				require.Equal(t, last >= 0, ok)
				require.Equal(t, slices.Min(append([]int64{last + 1}, unacked...)), next)
				require.Len(t, o.unacked, len(unacked), "acked offsets must take no memory")
			},
		})
	})
}
