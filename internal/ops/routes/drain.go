package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/reconcile"
)

// State says whether a group has taken all that a broker had for it.
type State string

// The states.
const (
	Drained    State = "drained"
	NotDrained State = "not drained"
	// Empty means that the broker counts no message, but would not count one that a consumer
	// still holds, and no records can be asked instead.
	Empty State = "empty"
)

// Group is one consumer group's state on the old broker.
type Group struct {
	Name  string
	State State
	// Backlog is the broker's count. Untaken is the logged messages of which its consumer has no trace.
	Backlog, Untaken int64
	// UntakenSince is when the oldest of those was sent.
	UntakenSince time.Time
	// Exact and Running are as in [adapters.Backlog].
	Exact, Running bool
	// provable is false for a group that can only ever become Empty.
	provable bool
}

func (g Group) String() string {
	switch name := display.Text(g.Name); {
	case g.State != NotDrained:
		return fmt.Sprintf("%s is %s", name, g.State)
	case g.Backlog > 0:
		return fmt.Sprintf("%s has a backlog of %d", name, g.Backlog)
	default:
		return fmt.Sprintf("%s has not taken %s, sent from %s UTC on", name, display.Count(g.Untaken, "message"), g.UntakenSince.Format(time.DateTime))
	}
}

// Describe lists the groups that are in the given state.
func Describe(groups []Group, state State) string {
	var parts []string
	for _, g := range groups {
		if g.State == state {
			parts = append(parts, g.String())
		}
	}
	return strings.Join(parts, ", ")
}

const (
	// lateCommit is how long after its time of sending a row may appear in the log.
	lateCommit = 10 * time.Second
	// longLog is how far back the log must reach for records to overrule the broker's count.
	// That count never falls to 0 while another producer still sends to the old broker.
	longLog = time.Hour
)

// drain watches one topic on the broker that it leaves. It has two kinds of evidence: the
// broker's count, which covers any program's groups, and the records of guarded consumers,
// which cover the messages that RabbitMQ has handed out and no longer counts.
type drain struct {
	Site
	topic string
	old   *adapters.Broker
	// The log is checked between these times. Zero to is now. from moves up as messages are taken.
	from, to time.Time
}

// look returns the state of each group, by name. sending says that relays may still be adding to the log.
func (d *drain) look(ctx context.Context, sending bool) ([]Group, error) {
	counted, err := d.old.Backlog(ctx, d.topic)
	if err != nil {
		return nil, err
	}
	report, err := d.askRecords(ctx, sending)
	if err != nil {
		return nil, err
	}
	// RabbitMQ does not list every group, so a registered consumer counts even if the broker is silent about it.
	for _, c := range report.Consumers {
		listed := slices.ContainsFunc(counted, func(b adapters.Backlog) bool { return b.Group == groupOf(c) })
		if !listed && c.Unreconcilable == "" {
			counted = append(counted, adapters.Backlog{Group: groupOf(c)})
		}
	}
	var groups []Group
	for _, b := range counted {
		if !slices.Contains(d.IgnoreGroups, b.Group) {
			groups = append(groups, judge(b, report))
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	return groups, nil
}

// groupOf falls back on the consumer's name, since a foreign subscriber does not tell its group.
func groupOf(c reconcile.Consumer) string { return cmp.Or(c.Group, c.Name) }

func judge(b adapters.Backlog, report reconcile.Report) Group {
	g := Group{Name: b.Group, Backlog: b.Messages, Exact: b.Exact, Running: b.Running, State: NotDrained}
	logged := !report.LogCompleteFrom.IsZero() && !report.LogCompleteFrom.After(report.CheckedAt)
	known, unknown := false, !logged
	for _, c := range report.Consumers {
		if groupOf(c) == b.Group {
			known, unknown = true, unknown || c.Unreconcilable != ""
			g.Untaken += c.Missing + c.TooRecent
			g.UntakenSince = cmp.Or(g.UntakenSince, c.OldestMissing)
		}
	}
	recorded := known && !unknown
	g.provable = b.Exact || recorded
	switch {
	case b.Exact && b.Messages == 0:
		g.State = Drained
	case recorded && g.Untaken == 0 && (b.Messages == 0 || report.CheckedAt.Sub(report.LogCompleteFrom) > longLog):
		g.State = Drained
	case !recorded && b.Messages == 0:
		g.State = Empty
	}
	return g
}

// askRecords returns an empty report if the topic has no registered consumer.
func (d *drain) askRecords(ctx context.Context, sending bool) (reconcile.Report, error) {
	if d.Since > 0 && d.from.IsZero() {
		now, err := d.Producer.Now(ctx)
		if err != nil {
			return reconcile.Report{}, err
		}
		d.from = cmp.Or(d.to, now).Add(-d.Since)
	}
	// A message that is on its way is no finding, so the result is not stored.
	report, err := reconcile.Run(ctx, d.Producer, d.databases(),
		reconcile.Request{Topic: d.topic, From: d.from, To: d.to, Unstored: true})
	if errors.Is(err, reconcile.ErrNoConsumer) {
		return reconcile.Report{}, nil
	} else if err != nil {
		return report, err
	}
	// The next look need not ask again about what all have taken.
	if d.from = report.To; sending {
		d.from = d.from.Add(-lateCommit)
	}
	for _, c := range report.Consumers {
		if c.TooRecent > 0 {
			d.from = report.From
			break
		}
		if !c.OldestMissing.IsZero() && c.OldestMissing.Before(d.from) && !slices.Contains(d.IgnoreGroups, groupOf(c)) {
			d.from = c.OldestMissing
		}
	}
	return report, nil
}
