package console

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/ops/inspect"
)

func TestHistoryCountsASlotUntilItSettles(t *testing.T) {
	var h history
	round := func(now time.Time) []slot {
		h.advance(now)
		h.sample(now, inspect.Backlog{})
		list := h.uncounted(now)
		for _, s := range list {
			h.count(now, s, 1)
		}
		return list
	}
	at := slot(1000)
	assert.Len(t, round(at.start()), slots)
	assert.Equal(t, []slot{at, at - 1, at - 2, at - 3}, round((at + 1).start()))
	assert.Len(t, round((at + 11).start()), 13, "an outage is filled in")
	for s := at; s < at+3*slots; s++ {
		round(s.start())
		require.LessOrEqual(t, len(h.readings), slots+1)
	}
	assert.Len(t, round(at.start()), slots, "a clock that is set back starts afresh")
	assert.Len(t, h.readings, slots+1)
}

func TestChartTellsAGapFromZero(t *testing.T) {
	const last = slot(slots)
	values := map[slot]float64{0: 0, 2: 0.06, 3: 2000, last - 1: 1000}
	value := func(s slot) (float64, bool) { v, ok := values[s]; return v, ok }
	assert.Equal(t, chart{
		Title: "Lag", Latest: "1,000 s", Peak: "2,000", From: "00:00", To: "00:15", Width: slots + 1,
		Bars: []bar{{0, 99, 1, "00:00:00: 0 s"}, {2, 98, 2, "00:00:20: 0.1 s"}, {3, 0, 100, "00:00:30: 2,000 s"}, {89, 49, 51, "00:14:50: 1,000 s"}},
	}, newChart("Lag", "s", last, value))
	assert.Empty(t, newChart("Lag", "s", last+5, value).Latest, "an old value is not passed off as the present one")
}
