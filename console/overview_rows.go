package console

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/doctor"
	"github.com/oncemill/oncemill/internal/tables"
)

// rateSpan is the time over which a consumer's rate is measured.
const rateSpan = time.Minute

// pile is a cell with a number of messages, and the age of the oldest.
type pile struct {
	tables.Amount
	Oldest time.Duration
	// Unread is set if the number is unknown, which must not look like 0.
	Unread bool
	// Link is empty for another database, whose messages the console does not list.
	Link string
}

func pileOf(v *doctor.Vitals, n tables.Amount, since time.Time, link string) pile {
	if v.Label != "" {
		link = ""
	}
	return pile{Amount: n, Oldest: v.Age(since), Link: link}
}

type consumerRow struct {
	ID                    string
	Database, Name, Topic display.Text
	// State is empty for a name that has messages, but is not in the registry.
	State doctor.State
	// Trouble is "stuck" or "behind" if the verdict says so. Tone is the colour of the state.
	Trouble, Tone string
	Unreached     tables.Amount
	// Unseen is the time since the last sign of life of a consumer that is not running.
	Unseen time.Duration
	// Rate is empty if it is unknown.
	Rate          string
	AppliedAt     time.Time
	AppliedAgo    time.Duration
	Waiting, Dead pile
	Behind        int64
	CanPause      bool
}

var stateTones = map[doctor.State]string{
	doctor.StateRunning: "good", doctor.StatePaused: "warn", doctor.StateNotSeen: "warn", doctor.StateSlowed: "fail", doctor.StateMerging: "fail",
}

func (c *Console) consumerRows(ctx context.Context, v *doctor.Vitals, report doctor.Report) []consumerRow {
	if v.Now.Err != nil {
		return nil
	}
	rows := map[string]*consumerRow{}
	row := func(name string) *consumerRow {
		if rows[name] == nil {
			database, text := display.Text(v.Label), display.Text(name)
			rows[name] = &consumerRow{
				ID: rowID("consumer", database, text), Database: database, Name: text,
				Waiting: pile{Unread: v.Waiting.Err != nil}, Dead: pile{Unread: v.Letters.Err != nil},
			}
		}
		return rows[name]
	}
	for _, consumer := range v.Consumers.Value {
		r := row(consumer.Name)
		r.Topic, r.State, r.AppliedAt = display.Text(consumer.Topic), v.StateOf(consumer), consumer.AppliedAt
		r.Tone, r.CanPause = stateTones[r.State], c.cfg.AllowChanges && v.Label == "" && consumer.MergedInto == "" && r.State != doctor.StateRetired
		if !consumer.Alive() {
			r.Unseen = v.Age(doctor.LastSeen(consumer))
		}
	}
	for _, w := range v.Waiting.Value {
		r := row(w.Consumer)
		r.Waiting, r.Behind = pileOf(v, w.Messages, w.Since, consumerLink("waiting", r.Name)), w.Behind
	}
	for _, l := range v.Letters.Value {
		r := row(l.Consumer)
		r.Dead = pileOf(v, l.Amount, l.First, consumerLink("dead", r.Name))
	}
	rates, ratesErr := v.Engine.Tables().Health().Rates(ctx, v.Now.Value, rateSpan)
	for name := range rates {
		row(name)
	}
	for _, f := range report.Findings {
		if r := rows[string(f.Consumer)]; r != nil && string(f.Database) == v.Label {
			r.Unreached = r.Unreached.Plus(f.Unreached)
			if trouble := map[doctor.Kind]string{doctor.Stuck: "stuck", doctor.MaybeStuck: "maybe stuck", doctor.Behind: "behind"}[f.Kind]; trouble != "" {
				r.Trouble, r.Tone = trouble, string(f.Level)
			}
		}
	}

	var list []consumerRow
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		r, rate := rows[name], rates[name]
		if rate.Last.After(r.AppliedAt) {
			r.AppliedAt = rate.Last
		}
		r.AppliedAgo = v.Age(r.AppliedAt)
		// One that has applied lately and has no records keeps leases, so its rate is unknown.
		if ratesErr == nil && (rate.PerSecond > 0 || r.AppliedAt.IsZero() || r.AppliedAgo >= rateSpan) {
			r.Rate = perSecond(rate.PerSecond)
		}
		list = append(list, *r)
	}
	// The retired go last.
	rank := map[doctor.State]int{doctor.StateRetired: 1}
	slices.SortStableFunc(list, func(a, b consumerRow) int { return cmp.Compare(rank[a.State], rank[b.State]) })
	return list
}

func perSecond(rate float64) string {
	if rate > 0 && rate < 1 {
		return amount(rate*60) + "/min"
	}
	return amount(rate) + "/s"
}

type topicRow struct {
	ID             string
	Database, Name display.Text
	// Lag is the age of the oldest pending row. Late is set if the verdict calls that a fault.
	Lag                      time.Duration
	Late                     bool
	Pending, Delayed, Parked pile
	Route                    tables.Route
	Switched                 time.Duration
	Reconciled               []reconciledRow

	RouteUnread, ReconciledUnread bool
}

type reconciledRow struct {
	Consumer      display.Text
	Sent, Missing int64
	Ago           time.Duration
	// Obstacle is set if the consumer cannot be reconciled, and then the counts say nothing.
	Obstacle string
}

func topicRows(v *doctor.Vitals) (list []topicRow) {
	rows := map[string]*topicRow{}
	row := func(name string) *topicRow {
		if rows[name] == nil {
			database, text, unread := display.Text(v.Label), display.Text(name), pile{Unread: v.Outbox.Err != nil}
			rows[name] = &topicRow{
				ID: rowID("topic", database, text), Database: database, Name: text, Pending: unread, Parked: unread,
				RouteUnread: v.Routes.Err != nil, ReconciledUnread: v.Reconciliations.Err != nil,
			}
			// Behind a full window, a topic that shows no rows may have some.
			rows[name].Pending.AtLeast = slices.ContainsFunc(v.Outbox.Value, func(b tables.TopicBacklog) bool { return b.Pending.AtLeast })
		}
		return rows[name]
	}
	for _, b := range v.Outbox.Value {
		r := row(b.Topic)
		r.Lag, r.Late = v.Age(b.PendingSince), v.IsLate(b.PendingSince)
		r.Pending, r.Delayed, r.Parked = pile{Amount: b.Pending}, pile{Amount: b.Delayed}, pileOf(v, b.Parked, b.ParkedSince, parkedLink(r.Name))
	}
	for _, route := range v.Routes.Value {
		r := row(route.Topic)
		r.Route, r.Switched = route, v.Age(route.SwitchedAt)
	}
	for _, last := range v.Reconciliations.Value {
		r := row(last.Topic)
		r.Reconciled = append(r.Reconciled, reconciledRow{display.Text(last.Consumer), last.Sent, last.Missing, v.Age(last.CheckedAt), last.Keying.Obstacle()})
	}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		list = append(list, *rows[name])
	}
	return list
}

// shortSpan writes a duration in its largest unit, and the next one where that matters.
func shortSpan(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d\u00a0s", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d\u00a0min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d\u00a0h\u00a0%d\u00a0min", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%d\u00a0days", d/day)
}

func shortAmount(a tables.Amount) string {
	if a.AtLeast {
		return "at least " + display.Number(a.N)
	}
	return display.Number(a.N)
}
