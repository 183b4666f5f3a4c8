package outbox

import (
	"cmp"
	"slices"

	"github.com/oncemill/oncemill/internal/outboxdb"
)

// choice is what one round does with its candidates.
type choice struct {
	take []int64
	// after gives, for each row to take, the row that must go first, or 0.
	after map[int64]int64
	// hold is the ready rows that wait for a row outside this round.
	hold []int64
}

// choose takes a row only if no row is before it in its key, or that row is
// taken too. This one rule is what keeps order, whatever other relays do: a row
// leaves the table only after the broker has confirmed it.
func choose(candidates []outboxdb.Candidate, maxRows, maxBytes int, paused []string) choice {
	slices.SortFunc(candidates, func(a, b outboxdb.Candidate) int { return cmp.Compare(a.ID, b.ID) })
	// A row can be found twice, if it changed state between the two searches.
	candidates = slices.CompactFunc(candidates, func(a, b outboxdb.Candidate) bool { return a.ID == b.ID })
	c := choice{after: make(map[int64]int64, len(candidates))}
	free := make(map[int64]bool, len(candidates))
	for _, row := range candidates {
		if (row.After != 0 && !free[row.After]) || slices.Contains(paused, row.Topic) {
			if !row.Held {
				c.hold = append(c.hold, row.ID)
			}
			continue
		}
		free[row.ID] = true
		if len(c.take) < maxRows && maxBytes > 0 {
			c.take, c.after[row.ID] = append(c.take, row.ID), row.After
			maxBytes -= row.Bytes
		}
	}
	return c
}

// lane is the leased rows of one key, in order. Each is published only when
// the one before it has been confirmed.
type lane []*outboxdb.Row

// formLanes sorts leased rows, which are in id order, into lanes. A row is
// blocked if the one before it went to another relay.
func formLanes(rows []outboxdb.Row, after map[int64]int64) (lanes []lane, blocked []int64) {
	placed := make(map[int64]bool, len(rows))
	byKey := make(map[string]int, len(rows))
	for i := range rows {
		row := &rows[i]
		if before := after[row.ID]; before != 0 && !placed[before] {
			blocked = append(blocked, row.ID)
			continue
		}
		placed[row.ID] = true
		if n, ok := byKey[row.Key]; ok {
			lanes[n] = append(lanes[n], row)
		} else {
			byKey[row.Key] = len(lanes)
			lanes = append(lanes, lane{row})
		}
	}
	return lanes, blocked
}

// byTopic groups lanes by the topic of their next row.
func byTopic(lanes []lane) map[string][]lane {
	groups := map[string][]lane{}
	for _, l := range lanes {
		groups[l[0].Topic] = append(groups[l[0].Topic], l)
	}
	return groups
}

func (l lane) ids() []int64 {
	ids := make([]int64, len(l))
	for i, row := range l {
		ids[i] = row.ID
	}
	return ids
}
