package consumers

// A merge takes the consumer "from" through three states.
//
//	state    handlers of from   handlers of into        the merge
//	merging  stop for good      wait                    waits for Trust and for open claims, then
//	                                                    moves the waiting rows and the letters
//	moving                      run, and adopt each key  moves the records and the leases
//	merged                      run
//
// Why nothing is doubled. A try passes a fence after it has claimed its key. The fence lets
// it through only if the table, as read less than Trust ago, showed no merge. So once a merge
// has waited for Trust, every claim under from that can still commit has been made, however
// slow or frozen its process is, and the database can wait for it. From then on from's records
// only get fewer. A handler of into copies its key's record before it claims the key, which
// is called adopting. The merge copies and removes a record in one transaction, so the
// handler finds it under one name or the other.
//
// Why nothing is lost. The handlers of from ack no message that they have not applied or stored.
// After storing one they look at the table in the same way, and leave it with the broker
// unless the merge is sure to find its row.
//
// Each step is a transaction that first locks from's row and checks its state. So a merge that
// was cut short can be run again, and two that run at once only share the work.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

const (
	// chunkRows is the most rows that one transaction moves.
	chunkRows = 500
	// recheck is the pause between two looks at what a merge waits for.
	recheck = 50 * time.Millisecond
)

// Merge moves all that one consumer has stored into another.
type Merge struct {
	// From and Into are the two rows. A name that has none yet has only its Name set.
	From, Into tables.Consumer
	// Found is what From had when the merge was planned, and Moved what Run has moved.
	Found, Moved tables.HoldingCounts
	// IntoIsNew is set if nothing has ever run under Into's name.
	IntoIsNew bool
	// Progress, if set, is told of each number of rows that have moved.
	Progress func(rows int)
	// Waits, if set, is told what the merge has begun to wait for.
	Waits func(what string)

	engine *engine.Engine
	move   tables.Move
}

// PlanMerge checks a merge and counts its rows. It changes nothing.
func PlanMerge(ctx context.Context, e *engine.Engine, from, into string) (*Merge, error) {
	if err := errors.Join(checkName("the first consumer's name", from), checkName("the second consumer's name", into)); err != nil {
		return nil, err
	}
	if from == into {
		return nil, fmt.Errorf("%w: a consumer cannot be merged into itself", ErrBadName)
	}
	rows, err := e.Tables().Consumers.All(ctx, nil)
	if err != nil {
		return nil, err
	}
	m := &Merge{From: rowOf(from, rows), Into: rowOf(into, rows), engine: e, move: tables.Move{From: from, Into: into, Limit: chunkRows}}
	if m.Found, err = e.Tables().Holdings.Count(ctx, from); err != nil {
		return nil, err
	}
	if m.From.State == "" && m.Found.Total() == 0 {
		return nil, fmt.Errorf("%w: %q", ErrUnknown, from)
	}
	if m.Into.State == "" {
		has, err := e.Tables().Holdings.Count(ctx, into)
		if err != nil {
			return nil, err
		}
		m.IntoIsNew = has.Total() == 0
	}
	return m, m.check(rows)
}

func rowOf(name string, rows []tables.Consumer) tables.Consumer {
	if i := slices.IndexFunc(rows, func(c tables.Consumer) bool { return c.Name == name }); i >= 0 {
		return rows[i]
	}
	return tables.Consumer{Name: name}
}

// heirOf follows a name's merges to the consumer that has its rows now.
func heirOf(name string, rows []tables.Consumer) string {
	for range rows { // which also bounds a circle that was made by hand
		if next := rowOf(name, rows).MergedInto; next != "" {
			name = next
		}
	}
	return name
}

func (m *Merge) check(rows []tables.Consumer) error {
	from, into := m.move.From, m.move.Into
	for _, row := range rows {
		involved := slices.Contains([]string{from, into}, row.Name) || slices.Contains([]string{from, into}, row.MergedInto)
		if row.InMerge() && involved && (row.Name != from || row.MergedInto != into) {
			return fmt.Errorf("the merge of %q into %q is unfinished: wait for it, or run it again", row.Name, row.MergedInto)
		}
	}
	if heir := heirOf(from, rows); heir != from && heir != into {
		return fmt.Errorf("the consumer %q has already been merged into %q", from, heir)
	}
	// A name that was merged away comes back to life only together with its rows.
	if heir := heirOf(into, rows); heir != into && heir != from {
		return fmt.Errorf("the consumer %q has been merged into %q: merge into that one", into, heir)
	}
	return nil
}

// Run does the merge, or finishes one that was cut short. For a merge that is finished, it
// moves whatever has been stored under the old name since.
func (m *Merge) Run(ctx context.Context) error {
	state, err := m.begin(ctx)
	if err != nil {
		return err
	}
	if state == tables.ConsumerMerging {
		for _, step := range []func(context.Context) error{m.awaitClaims, m.moveWaiting, m.moveLetters} {
			if err := step(ctx); err != nil {
				return err
			}
		}
		if err := m.advance(ctx, tables.ConsumerMerging, tables.ConsumerMoving); err != nil {
			return err
		}
	}
	// Waiting rows and letters again, for a row that a handler stored too late, and then did not ack.
	for _, step := range []func(context.Context) error{m.moveRecords, m.moveLeases, m.moveWaiting, m.moveLetters, m.moveHistory} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return m.advance(ctx, tables.ConsumerMoving, tables.ConsumerMerged)
}

// begin returns the state that from is in afterwards.
func (m *Merge) begin(ctx context.Context) (state tables.ConsumerState, err error) {
	table, from, into := m.engine.Tables().Consumers, m.move.From, m.move.Into
	if err := errors.Join(table.Add(ctx, tables.Consumer{Name: from}), table.Add(ctx, tables.Consumer{Name: into})); err != nil {
		return "", err
	}
	err = m.engine.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) error {
		for _, name := range []string{min(from, into), max(from, into)} {
			if _, _, err := table.Lock(ctx, tx, name); err != nil {
				return err
			}
		}
		rows, err := table.All(ctx, tx)
		if err == nil {
			err = m.check(rows)
		}
		if state = rowOf(from, rows).State; err != nil || rowOf(from, rows).InMerge() {
			return err
		}
		if rowOf(into, rows).MergedInto != "" {
			if err := table.SetState(ctx, tx, into, tables.ConsumerActive, ""); err != nil {
				return err
			}
		}
		state = tables.ConsumerMerging
		return table.SetState(ctx, tx, from, state, into)
	})
	return state, err
}

func (m *Merge) waits(what string) {
	if m.Waits != nil {
		m.Waits(what)
	}
}

// awaitClaims returns once every process knows of the merge or is fenced off, and on
// PostgreSQL, once the transactions that had claimed a key by then have ended.
func (m *Merge) awaitClaims(ctx context.Context) error {
	m.waits("every process to learn of the merge")
	if !backoff.Sleep(ctx, Trust+Trust/10) { // the tenth is for clocks that run at different rates
		return ctx.Err()
	}
	holdings := m.engine.Tables().Holdings
	open, err := holdings.RecordWriters(ctx)
	if len(open) > 0 {
		m.waits("open transactions on the records")
	}
	for err == nil && len(open) > 0 {
		if !backoff.Sleep(ctx, recheck) {
			return ctx.Err()
		}
		var still []string
		still, err = holdings.RecordWriters(ctx)
		open = slices.DeleteFunc(open, func(tx string) bool { return !slices.Contains(still, tx) })
	}
	return err
}

// step runs work in a transaction during which the merge cannot be replaced by another.
func (m *Merge) step(ctx context.Context, work func(ctx context.Context, tx *engine.Tx, state tables.ConsumerState) error) error {
	return m.engine.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) error {
		row, _, err := m.engine.Tables().Consumers.Lock(ctx, tx, m.move.From)
		if err != nil {
			return err
		}
		if row.MergedInto != m.move.Into {
			return fmt.Errorf("the consumer %q is no longer being merged into %q", m.move.From, m.move.Into)
		}
		return work(ctx, tx, row.State)
	})
}

func (m *Merge) advance(ctx context.Context, from, to tables.ConsumerState) error {
	return m.step(ctx, func(ctx context.Context, tx *engine.Tx, state tables.ConsumerState) error {
		if state != from {
			return nil
		}
		return m.engine.Tables().Consumers.SetState(ctx, tx, m.move.From, to, m.move.Into)
	})
}

// chunk commits one chunk, and adds the number of its rows to moved.
func (m *Merge) chunk(ctx context.Context, moved *int64, work func(context.Context, *engine.Tx) (int, error)) (n int, err error) {
	err = m.step(ctx, func(ctx context.Context, tx *engine.Tx, _ tables.ConsumerState) (err error) {
		n, err = work(ctx, tx)
		return err
	})
	if err != nil {
		return 0, err
	}
	if *moved += int64(n); m.Progress != nil && n > 0 {
		m.Progress(n)
	}
	return n, nil
}

func (m *Merge) moveWaiting(ctx context.Context) error {
	for {
		n, err := m.chunk(ctx, &m.Moved.Waiting, func(ctx context.Context, tx *engine.Tx) (int, error) {
			return m.engine.Tables().Holdings.MoveWaiting(ctx, tx, m.move)
		})
		if n == 0 {
			return err
		}
	}
}

func (m *Merge) moveLetters(ctx context.Context) error {
	for after, last := int64(0), int64(0); ; after = last {
		n, err := m.chunk(ctx, &m.Moved.Letters, func(ctx context.Context, tx *engine.Tx) (n int, err error) {
			n, last, err = m.engine.Tables().Holdings.MoveLetters(ctx, tx, m.move, after)
			return n, err
		})
		if n == 0 {
			return err
		}
	}
}

// moveHistory keeps a message that was discarded under the old name from passing for lost under the new one.
func (m *Merge) moveHistory(ctx context.Context) (err error) {
	for after := int64(0); ; {
		if after, err = m.engine.Tables().History.Move(ctx, m.move, after); err != nil || after == 0 {
			return err
		}
	}
}

func (m *Merge) moveRecords(ctx context.Context) error {
	for shard := range m.engine.Tables().Records.Shards() {
		for after, last := (oncemill.Key{}), (oncemill.Key{}); ; after = last {
			start := time.Now()
			n, err := m.chunk(ctx, &m.Moved.Records, func(ctx context.Context, tx *engine.Tx) (n int, err error) {
				n, last, err = m.engine.Tables().Holdings.MoveRecords(ctx, tx, m.move, shard, after)
				return n, err
			})
			if err != nil {
				return err
			}
			if n == 0 {
				break
			}
			rest(ctx, start)
		}
	}
	return nil
}

// rest leaves half of the time to live traffic, which on SQLite cannot write during a chunk.
// A context that ends meanwhile fails the next step.
func rest(ctx context.Context, chunkStart time.Time) {
	backoff.Sleep(ctx, min(time.Since(chunkStart), time.Second))
}

// moveLeases reads the whole table, because no index leads to a consumer's leases. It
// waits for each that is held, until its handler has finished or its time has run out.
func (m *Merge) moveLeases(ctx context.Context) error {
	var held []oncemill.Key
	for after := []byte{}; after != nil; {
		keys, next, err := m.engine.Tables().Holdings.LeasePage(ctx, m.move, after)
		if err == nil {
			keys, err = m.moveFreeLeases(ctx, keys)
		}
		if err != nil {
			return err
		}
		held, after = append(held, keys...), next
	}
	if len(held) > 0 {
		m.waits("handlers that hold leases")
	}
	for len(held) > 0 {
		backoff.Sleep(ctx, 4*recheck)
		n := min(len(held), chunkRows)
		still, err := m.moveFreeLeases(ctx, held[:n])
		if err != nil {
			return err
		}
		held = append(held[n:], still...)
	}
	return nil
}

func (m *Merge) moveFreeLeases(ctx context.Context, keys []oncemill.Key) (held []oncemill.Key, err error) {
	if len(keys) == 0 {
		return nil, nil
	}
	defer rest(ctx, time.Now())
	_, err = m.chunk(ctx, &m.Moved.Leases, func(ctx context.Context, tx *engine.Tx) (int, error) {
		held = nil
		for _, key := range keys {
			if isHeld, err := m.engine.Tables().Holdings.MoveLease(ctx, tx, key, m.move.Into); err != nil {
				return 0, err
			} else if isHeld {
				held = append(held, key)
			}
		}
		return len(keys) - len(held), nil
	})
	return held, err
}

// adopt brings one key over from the consumer that is being merged into the key's own.
func (r *Registry) adopt(ctx context.Context, from string, key oncemill.Key) error {
	holdings := r.engine.Tables().Holdings
	if !r.cfg.Leased {
		return holdings.AdoptRecord(ctx, from, key)
	}
	if l := r.engine.Tables().Layout(); !l.MayRead(l.Leases()) {
		return nil // the guard's leases are in Redis, where a merge does not reach
	}
	into := key.Consumer
	key.Consumer = from
	entryKey := wire.Digest(key)
	if lease, err := r.engine.Tables().Leases.Find(ctx, entryKey[:]); err != nil || lease == nil {
		return err
	}
	return r.engine.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) error {
		held, err := holdings.MoveLease(ctx, tx, key, into)
		if err == nil && held {
			err = fmt.Errorf("the consumer %q, which is being merged into this one, holds the message's lease", from)
		}
		return err
	})
}
