package console

import (
	"maps"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/ops/inspect"
)

const (
	step  = 10 * time.Second
	slots = 90
	// settleTime is the guard's default timeout. A record has the time of its
	// claim but shows only at its commit, so a slot's count can grow this long.
	settleTime = 30 * time.Second
)

// slot numbers the steps since the epoch, by the database's clock.
type slot int64

func slotOf(t time.Time) slot   { return slot(t.UnixMilli() / step.Milliseconds()) }
func (s slot) start() time.Time { return time.UnixMilli(int64(s) * step.Milliseconds()).UTC() }
func (s slot) end() time.Time   { return (s + 1).start() }

// reading is what is known about one slot.
type reading struct {
	sampled bool
	backlog inspect.Backlog

	counted, settled bool
	records          int64
}

// history holds the latest readings. The zero value is empty.
type history struct {
	mu       sync.Mutex
	readings map[slot]reading
	// skew keeps the database's time while the database is down.
	skew time.Duration
}

func (h *history) now() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Now().Add(h.skew)
}

// advance sets the clock, and forgets what is off the charts. It comes before
// a round's other calls.
func (h *history) advance(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.readings == nil {
		h.readings = map[slot]reading{}
	}
	h.skew = time.Until(now)
	maps.DeleteFunc(h.readings, func(s slot, _ reading) bool { return s < slotOf(now)-slots || s > slotOf(now) })
}

func (h *history) sample(now time.Time, b inspect.Backlog) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.readings[slotOf(now)]
	r.sampled, r.backlog = true, b
	h.readings[slotOf(now)] = r
}

// uncounted lists the past slots that have no final count, newest first. Records
// keep their time, so this fills in the time before the start, and an outage.
func (h *history) uncounted(now time.Time) []slot {
	h.mu.Lock()
	defer h.mu.Unlock()
	var list []slot
	for s := slotOf(now) - 1; s >= slotOf(now)-slots; s-- {
		if !h.readings[s].settled {
			list = append(list, s)
		}
	}
	return list
}

func (h *history) count(now time.Time, s slot, records int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.readings[s]
	r.counted, r.settled, r.records = true, now.Sub(s.end()) >= settleTime, records
	h.readings[s] = r
}

// charts returns none until the database has answered once.
func (h *history) charts() []chart {
	last := slotOf(h.now())
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.readings == nil {
		return nil
	}
	draw := func(title, unit string, value func(reading) (float64, bool)) chart {
		return newChart(title, unit, last, func(s slot) (float64, bool) { return value(h.readings[s]) })
	}
	return []chart{
		draw("Throughput", "applied/s", func(r reading) (float64, bool) { return float64(r.records) / step.Seconds(), r.counted }),
		draw("Outbox lag", "s", func(r reading) (float64, bool) { return r.backlog.OldestDueSeconds, r.sampled }),
		draw("Outbox depth", "pending", func(r reading) (float64, bool) { return float64(r.backlog.Pending), r.sampled }),
	}
}
