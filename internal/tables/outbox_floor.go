package tables

import (
	"context"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// outboxFloor lets one relay's searches begin above the rows that are already deleted.
//
// While any session keeps an old snapshot, as a backup or a forgotten
// transaction does, PostgreSQL leaves deleted rows in every index. A search from
// the start of an index then steps over each message sent since, so the relay
// would get slower with every round.
//
// The floor cannot simply follow the lowest row in sight, because an open
// transaction may yet commit a lower one. So it rises in two steps. First it
// notes a mark: the highest id seen, the time, and the table's open writers.
// Once all those writers have ended, every row below the mark is in sight, and
// the floor rises to the lowest that is left.
//
// That makes the bound id exact, which order depends on. The other two bounds can
// miss a row that was given a time in the past, or an old delayed row that became
// held. Such a row is only late: a sweep, which is a rise from the very start, finds
// it. Sweeps get a fixed share of the time, so on a healthy table every rise is one.
type outboxFloor struct {
	table     *Outbox
	versioned dialect.Versioned
	// lowestRows is the statement for a floor with no due bound, and lowestRowsAboveDue for one with.
	lowestRows, lowestRowsAboveDue string

	floorState
}

// floorState is all that a floor has learnt. Its zero value bounds nothing.
type floorState struct {
	// id is at most the id of any undelayed row.
	id int64
	// held is the same for held rows, and due for the due_at of ready rows, in Unix milliseconds.
	held, due int64

	// seen is the highest id that a search has found.
	seen int64
	// mark is the one that waits for its writers to end, or nil.
	mark                *floorMark
	nextRise, nextSweep time.Time
}

type floorMark struct {
	id, at  int64
	writers []string
}

const (
	riseEvery      = 250 * time.Millisecond
	riseAfterError = 5 * time.Second
	// sweepRest is how many times as long as a sweep took the next one waits.
	sweepRest = 50
	// lockDelay allows for the time between a statement's start, which becomes
	// its row's due_at, and its taking the table's lock.
	lockDelay = 50 * time.Millisecond
)

// findLowestRows finds, for each bound, the lowest row between it and a mark.
// Without the + 0, min would walk the primary key.
const findLowestRows = `
	SELECT COALESCE((SELECT id FROM {{table}} WHERE id >= ? AND id < ? AND is_delayed = 0 ORDER BY id LIMIT 1), ?),
	       COALESCE((SELECT min(id + 0) FROM {{table}} WHERE state = {{held}} AND id >= ? AND id < ?), ?),
	       COALESCE((SELECT {{millis "greatest(due_at, 'epoch')"}} FROM {{table}}
	                 WHERE state = {{ready}} {{if $dueFloor}} AND due_at >= {{fromMillis}} {{end}} AND due_at < {{fromMillis}}
	                 ORDER BY due_at LIMIT 1), ?)`

func newOutboxFloor(t *Outbox, versioned dialect.Versioned) *outboxFloor {
	return &outboxFloor{
		table: t, versioned: versioned,
		lowestRows:         t.render("{{$dueFloor := false}}" + findLowestRows),
		lowestRowsAboveDue: t.render("{{$dueFloor := true}}" + findLowestRows),
	}
}

// RaiseFloor is called before each round of searches, and mostly does nothing.
// After an error the searches are still right, only slower.
func (s *OutboxSearch) RaiseFloor(ctx context.Context, now time.Time) error {
	f := s.floor
	if f == nil || now.Before(f.nextRise) {
		return nil
	}
	err := f.rise(ctx, now)
	if f.nextRise = now.Add(riseEvery); err != nil {
		f.floorState = floorState{nextRise: now.Add(riseAfterError)}
	}
	return err
}

func (f *outboxFloor) rise(ctx context.Context, now time.Time) error {
	writers, at, err := f.versioned.Writers(ctx, f.table.db.Pool(), f.table.name)
	if err != nil {
		return err
	}
	next := &floorMark{id: f.seen, at: at - lockDelay.Milliseconds(), writers: writers}
	// settled is a mark whose writers have all ended. The floor itself is one.
	settled := &floorMark{id: f.id - 1, at: f.due}
	switch {
	case len(writers) == 0:
		settled, f.mark = next, nil
	case f.mark == nil:
		f.mark = next
	case !slices.ContainsFunc(writers, func(w string) bool { return w == dialect.AnyWriter || slices.Contains(f.mark.writers, w) }):
		settled, f.mark = f.mark, next
	}

	sweep := !now.Before(f.nextSweep)
	if sweep {
		f.held, f.due = 0, 0
	}
	start := time.Now()
	if err := f.riseTo(ctx, settled); err != nil {
		return err
	}
	if sweep {
		f.nextSweep = now.Add(sweepRest * time.Since(start))
	}
	return nil
}

// riseTo moves each bound to the lowest row between it and the mark, or else to the mark.
func (f *outboxFloor) riseTo(ctx context.Context, m *floorMark) error {
	top := m.id + 1
	statement, args := f.lowestRows, []any{f.id, top, top, f.held, f.id, top}
	if f.due > 0 {
		statement, args = f.lowestRowsAboveDue, append(args, f.due)
	}
	var id, held, due int64
	db := f.table.db
	err := db.Query(ctx, db.Pool(), func(scan dbconn.Scan) error { return scan(&id, &held, &due) }, statement, append(args, m.at, m.at)...)
	f.id, f.held, f.due = id, min(held, id), due
	return err
}

// note takes in what a search found.
func (f *outboxFloor) note(page []OutboxCandidate) {
	for _, c := range page {
		if c.head != 0 && c.head < f.id {
			f.floorState = floorState{} // ids have gone back, as after a restore
			return
		}
		f.seen = max(f.seen, c.ID)
	}
}
