package outboxdb

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// floor lets one relay's searches begin above the rows that are already deleted.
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
// That makes id exact, which order depends on. The other two bounds can miss a
// row that was given a time in the past, or an old delayed row that became held.
// Such a row is only late: a sweep from the very start finds it. Sweeps get a
// fixed share of the time, so on a healthy table every rise is one.
type floor struct {
	versioned dialect.Versioned
	// id is at most the id of any undelayed row.
	id int64
	// held is the same for held rows, and due for the due_at of ready rows, in Unix milliseconds.
	held, due int64

	// seen is the highest id that a search has found.
	seen                int64
	mark                *mark
	nextRise, nextSweep time.Time
}

type mark struct {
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

// ForRelay returns the table for the use of one goroutine that calls [Table.RaiseFloor].
func (t Table) ForRelay() Table {
	if versioned, ok := t.engine.Dialect().(dialect.Versioned); ok {
		t.floor = &floor{versioned: versioned}
	}
	return t
}

// RaiseFloor is called before each round of searches, and mostly does nothing.
// After an error the searches are still right, only slower.
func (t Table) RaiseFloor(ctx context.Context, now time.Time) error {
	f := t.floor
	if f == nil || now.Before(f.nextRise) {
		return nil
	}
	err := t.raise(ctx, now)
	if f.nextRise = now.Add(riseEvery); err != nil {
		f.drop()
		f.nextRise = now.Add(riseAfterError)
	}
	return err
}

func (f *floor) drop() { *f = floor{versioned: f.versioned} }

func (t Table) raise(ctx context.Context, now time.Time) error {
	f := t.floor
	writers, at, err := f.versioned.Writers(ctx, t.engine.Pool(), t.name)
	if err != nil {
		return err
	}
	next := &mark{id: f.seen, at: at - millis(lockDelay), writers: writers}
	// settled is a mark whose writers have all ended. The floor itself is one.
	settled := &mark{id: f.id - 1, at: f.due}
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
	if err := t.riseTo(ctx, settled); err != nil {
		return err
	}
	if sweep {
		f.nextSweep = now.Add(sweepRest * time.Since(start))
	}
	return nil
}

// riseTo moves each bound to the lowest row between it and the mark, or else to the mark.
func (t Table) riseTo(ctx context.Context, m *mark) error {
	f, top := t.floor, m.id+1
	var id, held, due int64
	// Without the + 0, min would walk the primary key.
	err := t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error { return scan(&id, &held, &due) }, `
		SELECT COALESCE((SELECT id FROM `+t.name+` WHERE id >= ? AND id < ? AND is_delayed = 0 ORDER BY id LIMIT 1), ?),
		       COALESCE((SELECT min(id + 0) FROM `+t.name+` WHERE state = `+Held+` AND id >= ? AND id < ?), ?),
		       COALESCE((SELECT `+fmt.Sprintf(t.syntax.ToMillis, "greatest(due_at, 'epoch')")+` FROM `+t.name+`
		                 WHERE state = `+Ready+f.dueBound(t.syntax)+` AND due_at < `+t.syntax.FromMillis+` ORDER BY due_at LIMIT 1), ?)`,
		f.id, top, top, f.held, f.id, top, m.at, m.at)
	f.id, f.held, f.due = id, min(held, id), due
	return err
}

// note takes in what a search found.
func (f *floor) note(found []Candidate) {
	if f == nil {
		return
	}
	for _, c := range found {
		if c.head != 0 && c.head < f.id {
			f.drop() // ids have gone back, as after a restore
			return
		}
		f.seen = max(f.seen, c.ID)
	}
}

// dueBound and heldBound go on with a WHERE clause. A nil floor bounds nothing.
func (f *floor) dueBound(syntax *dialect.Syntax) string {
	if f == nil || f.due <= 0 {
		return ""
	}
	return " AND due_at >= " + strings.Replace(syntax.FromMillis, "?", strconv.FormatInt(f.due, 10), 1)
}

func (f *floor) heldBound() string {
	if f == nil {
		return ""
	}
	return " AND id >= " + strconv.FormatInt(f.held, 10)
}

// sameKey is the condition that row h has the key of row o. It leaves out the ids
// below the floor, unless o is there itself. Comparing whole index entries leaves
// the planner no other index to choose.
func (f *floor) sameKey() string {
	if f == nil {
		return "h.msg_key = o.msg_key"
	}
	return fmt.Sprintf("(h.msg_key, h.is_delayed, h.id) >= (o.msg_key, 0, CASE WHEN o.id < %d THEN 0 ELSE %[1]d END::bigint) "+
		"AND h.msg_key <= o.msg_key", f.id)
}
