package inspect

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// Wait is how a [tables.Wait] is shown.
type Wait struct {
	// Since is when the row was added.
	Since    time.Time `json:"waitingSince"`
	Status   State     `json:"state"`
	NextTry  time.Time `json:"nextTry,omitzero"`
	Failures int64     `json:"failures"`
	// Letter is the dead letter that the row stands for, if any.
	Letter tables.Ref `json:"letter,omitzero"`
	// Behind is the message that must go first, if any.
	Behind      tables.Ref   `json:"behind,omitzero"`
	BehindBizID display.Text `json:"behindBizId,omitempty"`
}

func shownWait(k *tables.Kept) *Wait {
	w := k.Wait
	return &Wait{k.ParkedAt, State(w.State), w.NextTry, w.Failures, w.Letter, w.Behind, display.Text(w.BehindBizID)}
}

// WaitCounts is the waiting messages and the held leases of one consumer, or of all.
type WaitCounts struct {
	Messages int64 `json:"messages"`
	// Behind is those of Messages that only wait for an earlier one of their ordering key.
	Behind        int64   `json:"behind"`
	OldestSeconds float64 `json:"oldestSeconds"`
	// OverdueSeconds is the longest time that a message has been due and not taken.
	OverdueSeconds float64 `json:"overdueSeconds"`
	// HeldKeys counts the ordering keys that a dead letter holds.
	HeldKeys   int64 `json:"heldKeys"`
	LeasesHeld int64 `json:"leasesHeld"`
}

// Oldest is how long the oldest message has waited.
func (c WaitCounts) Oldest() time.Duration { return rounded(c.OldestSeconds) }

// Overdue is OverdueSeconds, for a person.
func (c WaitCounts) Overdue() time.Duration { return rounded(c.OverdueSeconds) }

// Plus returns the counts of two consumers together.
func (c WaitCounts) Plus(o WaitCounts) WaitCounts {
	return WaitCounts{
		Messages: c.Messages + o.Messages, Behind: c.Behind + o.Behind,
		OldestSeconds: max(c.OldestSeconds, o.OldestSeconds), OverdueSeconds: max(c.OverdueSeconds, o.OverdueSeconds),
		HeldKeys: c.HeldKeys + o.HeldKeys, LeasesHeld: c.LeasesHeld + o.LeasesHeld,
	}
}

// Waits is the totals, and the share of each consumer that has one.
type Waits struct {
	WaitCounts
	Consumers []ConsumerWaits `json:"consumers"`
	// Unread names what is left out of the counts, because this user may not read it or it took too long.
	Unread []string `json:"unread,omitempty"`
}

// ConsumerWaits is one consumer's share.
type ConsumerWaits struct {
	Name display.Text `json:"name"`
	WaitCounts
}

// unreadError names a part that a trace or a count goes on without.
type unreadError string

func (e unreadError) Error() string { return "the " + string(e) + " were not read" }

const (
	errUnreadWaiting unreadError = "waiting messages"
	errUnreadLeases  unreadError = "leases"
)

// readLeases runs a read that may take long, because the table keeps every finished lease.
// If ctx has a deadline, the read gets half of the time that is left, so that the caller
// can still give the rest of its answer.
func (s Store) readLeases(ctx context.Context, read func(context.Context) error) error {
	if l := s.tables.Layout(); !l.MayRead(l.Leases()) {
		return errUnreadLeases
	}
	limited := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	err := read(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return errUnreadLeases
	}
	return err
}

// Waits counts the waiting messages and the leases that are held.
func (s Store) Waits(ctx context.Context) (Waits, error) {
	w, counts := Waits{Consumers: []ConsumerWaits{}}, map[string]WaitCounts{}
	if l := s.tables.Layout(); !l.MayRead(l.Waiting()) {
		w.Unread = append(w.Unread, string(errUnreadWaiting))
	} else {
		backlogs, err := s.tables.WaitingReport.Backlogs(ctx)
		if err != nil {
			return w, err
		}
		for _, b := range backlogs {
			counts[b.Consumer] = WaitCounts{
				Messages: b.Messages, Behind: b.Behind, OldestSeconds: b.OldestAge.Seconds(), OverdueSeconds: b.Overdue.Seconds(), HeldKeys: b.HeldKeys,
			}
		}
	}
	err := s.readLeases(ctx, func(ctx context.Context) error {
		held, err := s.tables.LeaseReport.Held(ctx)
		if err == nil {
			for name, n := range held {
				counts[name] = counts[name].Plus(WaitCounts{LeasesHeld: n})
			}
		}
		return err
	})
	if errors.Is(err, errUnreadLeases) {
		w.Unread = append(w.Unread, string(errUnreadLeases))
	} else if err != nil {
		return w, err
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		w.WaitCounts = w.Plus(counts[name])
		w.Consumers = append(w.Consumers, ConsumerWaits{display.Text(name), counts[name]})
	}
	return w, nil
}
