package reconcile

import (
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
)

// verdict is what became of one operation at one consumer.
type verdict int

const (
	missing verdict = iota
	// From here to applied, a later one is stronger evidence than an earlier one.
	discarded
	waiting
	dead
	// appliedLongAgo is known from the archive or an expired mark, neither of which stops a repeat.
	appliedLongAgo
	applied

	tooRecent
	pastRetention
	beforeStart
	unidentified
)

// Counts has the operations of each verdict. Together they are all that were sent.
type Counts struct {
	Applied   int64 `json:"applied"`
	Waiting   int64 `json:"waiting"`
	Dead      int64 `json:"dead"`
	Discarded int64 `json:"discarded"`
	// TooRecent were first sent within the grace.
	TooRecent int64 `json:"tooRecent"`
	// PastRetention may have had a record that is gone.
	PastRetention int64 `json:"pastRetention"`
	// BeforeStart were sent before the consumer began.
	BeforeStart int64 `json:"beforeStart"`
	// Unidentified have no usable key in the log.
	Unidentified int64 `json:"unidentified"`
	Missing      int64 `json:"missing"`
}

func (c *Counts) of(v verdict) *int64 {
	return [...]*int64{
		missing: &c.Missing, discarded: &c.Discarded, waiting: &c.Waiting, dead: &c.Dead, appliedLongAgo: &c.Applied, applied: &c.Applied,
		tooRecent: &c.TooRecent, pastRetention: &c.PastRetention, beforeStart: &c.BeforeStart, unidentified: &c.Unidentified,
	}[v]
}

// Consumer is one consumer's part of a report.
type Consumer struct {
	// Name is followed by the service, in brackets, if another service has a consumer of that name.
	Name, Group string
	// Database is its place among the consumers' databases, from 0.
	Database int
	Counts
	// Unreconcilable is the reason why it has no counts, or empty.
	Unreconcilable string
	// OldestMissing is when its oldest missing message was first sent, or zero.
	OldestMissing time.Time
	// Stopped is set if it is paused, or no process runs it. What it misses may then still be with the broker.
	Stopped bool
	// ResendRisk is empty if all that it does with a message that is sent again is skip or apply it.
	ResendRisk string
}

// Report is what a run has found. Its times are by the clock of the producer's database.
type Report struct {
	Topic               string
	CheckedAt, From, To time.Time
	// LogCompleteFrom is [tables.Sent.CompleteFrom].
	LogCompleteFrom time.Time

	// Sent counts operations, however often each was sent. Applied counts those that all of
	// Consumers have applied, and Missing those that any is missing. A consumer that is
	// unreconcilable plays no part in either.
	Sent, Applied, Missing int64
	// Replays counts the rows that were left out, because each replayed one consumer's dead letter.
	Replays int64
	// Consumers is those that were asked for, and Others the topic's other registered consumers, with no counts.
	Consumers, Others []Consumer

	// Resent counts the missing operations that went into the outbox, and Hindered those that cannot.
	Resent   int64
	Hindered map[Hindrance]int64

	// NotStored is the reason if the result is not in the producer's database.
	NotStored error
}

func (c *consumer) count(op *operation, v verdict) {
	*c.report.of(v)++
	switch at := time.UnixMilli(op.place.SentAt).UTC(); {
	case v == missing:
		if first := op.firstSent(); c.report.OldestMissing.IsZero() || first.Before(c.report.OldestMissing) {
			c.report.OldestMissing = first
		}
		if c.missingUntil = at; c.missingSince.IsZero() {
			c.missingSince = at
		}
	case v == tooRecent && c.undecidedFrom.IsZero():
		c.undecidedFrom = at
	}
}

func (r *run) finishReport() {
	for _, c := range r.consumers {
		c.report.ResendRisk = c.resendRisk()
		if c.asked {
			r.report.Consumers = append(r.report.Consumers, c.report)
		} else {
			r.report.Others = append(r.report.Others, c.report)
		}
	}
}

// LogGap says how the log fails to cover the span, and is empty if it covers it.
func (r Report) LogGap() string {
	switch from := r.LogCompleteFrom; {
	case from.IsZero():
		return "no relay has written a sent log in this database"
	case from.After(r.CheckedAt):
		return "a relay has the sent log switched off, so what it sends cannot be checked"
	case !r.From.IsZero() && from.After(r.From):
		return fmt.Sprintf("the sent log is complete only from %s UTC, so earlier messages were not all checked", from.Format(time.DateTime))
	}
	return ""
}

// Warnings lists, as sentences with no full stop, all that keeps a count of 0 missing
// from proving that every message arrived.
func (r Report) Warnings() []string {
	warnings := []string{}
	add := func(when bool, format string, args ...any) {
		if when {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	add(r.LogGap() != "", "%s", r.LogGap())
	add(r.Sent == 0, "the sent log has no message of the topic %s in this span, so nothing was checked", display.Text(r.Topic))
	for _, c := range r.Consumers {
		name := display.Text(c.Name)
		add(c.Unreconcilable != "", "the consumer %s cannot be reconciled: %s", name, c.Unreconcilable)
		add(c.TooRecent > 0 && c.TooRecent == r.Sent, "every message is within the grace, so it is too early to tell for the consumer %s", name)
		add(c.PastRetention > 0, "the consumer %s may have pruned the records of %s, which cannot be checked", name, display.Count(c.PastRetention, "message"))
		add(c.Unidentified > 0, "the log gives no usable key for %s, which cannot be looked up at the consumer %s", display.Count(c.Unidentified, "message"), name)
		add(c.Missing > 0 && c.Stopped, "the consumer %s is paused or not running, so what it misses may still be with the broker", name)
	}
	return warnings
}
