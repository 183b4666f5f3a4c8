package reconcile

// A consumer's tables are read one after the other while it runs, so they are read in the
// order in which a message moves through them. Each move adds the next row in the transaction
// that removes the last, or before it. A message that has left one table is therefore found in a later one.
//
//	waiting -> dead letter -> history of discards -> record or lease -> archive -> the pruner's horizon
//
// A replay is no move back, because the letter stays until the message is applied. A merge
// moves rows to another name, so the names are read again at the end.
//
// Nearly every message has a record, so the records are also asked first, and only the rest go that way.

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/tables"
)

const (
	// firstRetention is the default age at which a pruner of schema version 1 removes records.
	firstRetention = 90 * 24 * time.Hour
	// loggingLag is how long after a broker has taken a message its relay may write the log.
	loggingLag = time.Minute
)

// judge returns a verdict for each operation. now is by the producer's clock.
func (c *consumer) judge(ctx context.Context, ops []*operation, now time.Time, grace time.Duration) ([]verdict, error) {
	found, err := c.search(ctx, ops)
	verdicts, h := make([]verdict, len(ops)), horizon{consumer: c}
	for i := 0; i < len(ops) && err == nil; i++ {
		if verdicts[i] = found[ops[i].key]; verdicts[i] == missing {
			verdicts[i], err = c.excuse(ctx, ops[i], &h, now.Add(-grace))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("ask the database of the consumer %q: %w", c.row.Name, err)
	}
	return verdicts, nil
}

// findings has the strongest evidence for each key that was asked about.
type findings map[oncemill.Key]verdict

func (f findings) raise(v verdict) func(oncemill.Key) {
	return func(key oncemill.Key) {
		if before, asked := f[key]; asked {
			f[key] = max(before, v)
		}
	}
}

func (f findings) leased(key oncemill.Key, done, expired bool) {
	switch {
	case !done:
		f.raise(waiting)(key) // its handler is running
	case expired:
		f.raise(appliedLongAgo)(key)
	default:
		f.raise(applied)(key)
	}
}

func (f findings) unapplied() (keys tables.Operations) {
	for key, v := range f {
		if v != applied {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *consumer) search(ctx context.Context, ops []*operation) (findings, error) {
	found, keys := make(findings, len(ops)), make(tables.Operations, 0, len(ops))
	for _, op := range ops {
		if op.key.BizID != "" {
			found[op.key], keys = missing, append(keys, op.key)
		}
	}
	evidence, own := c.db.Tables().Evidence, c.names[len(c.names)-1:]
	var err error
	if c.row.MarksLast != 0 {
		err = evidence.Leased(ctx, own, keys, found.leased)
	} else {
		err = evidence.Recorded(ctx, own, keys, found.raise(applied))
	}
	for keys = found.unapplied(); err == nil && len(keys) > 0; {
		if err = c.follow(ctx, keys, found); err != nil {
			break
		}
		var rows []tables.Consumer
		before := c.names
		rows, err = c.db.Tables().Consumers.All(ctx, nil)
		if c.names = lineage(c.row.Name, rows); slices.Equal(before, c.names) {
			break
		}
	}
	return found, err
}

// follow asks the tables in the order at the top of this file.
func (c *consumer) follow(ctx context.Context, keys tables.Operations, found findings) error {
	evidence, layout, leased := c.db.Tables().Evidence, c.db.Tables().Layout(), c.row.MarksLast != 0
	// A guard has rights on only one of records and leases. The other may hold what an earlier guard did.
	steps := []struct {
		wanted bool
		ask    func(context.Context, []string, tables.Operations, func(oncemill.Key)) error
		means  verdict
	}{
		{true, evidence.Waiting, waiting},
		{true, evidence.Dead, dead},
		{true, evidence.Discarded, discarded},
		{!leased || layout.MayRead(layout.Records[0].Name), evidence.Recorded, applied},
		{true, evidence.Archived, appliedLongAgo},
	}
	for _, step := range steps {
		if !step.wanted {
			continue
		}
		if err := step.ask(ctx, c.names, keys, found.raise(step.means)); err != nil {
			return err
		}
	}
	if leased || layout.MayRead(layout.Leases()) {
		return evidence.Leased(ctx, c.names, keys, found.leased)
	}
	return nil
}

// excuse returns the verdict for an operation of which the consumer has no trace. It is
// missing only if it was sent by dueBy, and nothing else explains that.
func (c *consumer) excuse(ctx context.Context, op *operation, h *horizon, dueBy time.Time) (verdict, error) {
	if op.key.BizID == "" {
		return unidentified, nil
	}
	// A record is made after its message was written, but may be made before the sending is logged.
	written, began := c.local(op.written), c.row.BeganAt
	if written.Before(began) && c.local(op.firstSentAt).Before(began.Add(loggingLag)) {
		return beforeStart, nil
	}
	gone, err := h.of(ctx, op.key.BizID)
	switch {
	case err != nil || written.Before(gone):
		return pastRetention, err
	case max(op.firstSentAt, op.key.ExecuteTime) > dueBy.UnixMilli():
		return tooRecent, nil
	}
	return missing, nil
}

// horizon finds the time before which a consumer's records or marks may be gone. It reads
// the database when it is first asked, which must be after the search for those records.
type horizon struct {
	*consumer
	now, noted time.Time
	upgraded   bool
	byShard    map[int]time.Time
}

func (h *horizon) of(ctx context.Context, bizID string) (gone time.Time, err error) {
	t := h.db.Tables()
	if h.byShard == nil {
		if h.noted, h.upgraded, err = t.Evidence.Pruning(ctx); err != nil {
			return gone, err
		}
		if h.now, err = t.Now(ctx); err != nil {
			return gone, err
		}
		h.byShard = map[int]time.Time{}
	}
	shard := t.Layout().Shard(bizID)
	gone, known := h.byShard[shard]
	if known {
		return gone, nil
	}
	if gone = h.now.Add(-h.row.MarksLast); h.row.MarksLast == 0 {
		gone, err = h.ofRecords(ctx, shard)
	}
	// The two databases' clocks may have differed more, back then, than they do now.
	h.byShard[shard] = gone.Add(max(h.now.Sub(gone), 0) / 1000)
	return h.byShard[shard], err
}

// ofRecords allows for a pruner that notes no horizon, such as that of schema version 1. All
// that shows how far it went is the oldest record. In a store that never had that version, a
// message from before the first record is simply lost, unless it is as old as the default retention.
func (h *horizon) ofRecords(ctx context.Context, shard int) (time.Time, error) {
	unnoted := h.now.Add(-firstRetention)
	if h.upgraded {
		unnoted = h.now
	}
	oldest, err := h.db.Tables().Evidence.OldestRecord(ctx, shard)
	if !oldest.IsZero() && oldest.Before(unnoted) {
		unnoted = oldest
	}
	if h.noted.After(unnoted) {
		return h.noted, err
	}
	return unnoted, err
}
