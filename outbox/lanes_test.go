package outbox

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/oncemill/oncemill/internal/outboxdb"
)

// Whatever rows a relay sees and wins, its lanes publish no row before an
// earlier one of its key, and a key's first row is never held.
func TestLanesKeepOrder(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		var seen []outboxdb.Candidate
		earlier, last := map[int64][]int64{}, map[string][]int64{}
		rows := map[int64]outboxdb.Row{}
		for n, key := range rapid.SliceOfN(rapid.IntRange(0, 3), 1, 40).Draw(t, "keys") {
			c := outboxdb.Candidate{ID: int64(n + 1), Key: fmt.Sprint(key), Topic: rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "topic"), Bytes: 10}
			if earlier[c.ID] = last[c.Key]; len(last[c.Key]) > 0 {
				c.After = rapid.SampledFrom(append(slices.Repeat([]int64{slices.Max(last[c.Key])}, 8), outboxdb.Unknown)).Draw(t, "after")
			}
			if delayed := rapid.IntRange(0, 5).Draw(t, "delayed") == 5; !delayed {
				last[c.Key] = append(slices.Clone(last[c.Key]), c.ID)
			}
			rows[c.ID] = outboxdb.Row{ID: c.ID, Key: c.Key, Topic: c.Topic}
			seen = append(seen, slices.Repeat([]outboxdb.Candidate{c}, rapid.SampledFrom([]int{1, 1, 1, 2, 0}).Draw(t, "times seen"))...)
		}
		maxRows, paused := rapid.IntRange(1, 40).Draw(t, "rows"), rapid.SampledFrom([][]string{nil, {"b"}}).Draw(t, "paused")
		c := choose(rapid.Permutation(seen).Draw(t, "found"), maxRows, rapid.IntRange(1, 400).Draw(t, "bytes"), paused)
		require.LessOrEqual(t, len(c.take), maxRows)
		for _, id := range c.hold {
			require.True(t, len(earlier[id]) > 0 || slices.Contains(paused, rows[id].Topic), "row %d is held for no reason", id)
		}

		var won []outboxdb.Row
		for _, id := range c.take {
			if rapid.IntRange(0, 7).Draw(t, "lost to another relay") < 7 {
				won = append(won, rows[id])
			}
		}
		lanes, blocked := formLanes(won, c.after)
		placed := len(blocked)
		for _, l := range lanes {
			placed += len(l)
			for i, row := range l {
				require.Subset(t, l[:i].ids(), append([]int64{}, earlier[row.ID]...), "row %d overtakes", row.ID)
			}
		}
		require.Len(t, won, placed)
	})
}
