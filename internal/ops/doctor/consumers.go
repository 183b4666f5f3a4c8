package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

const (
	// crashLoop is how many early deaths make a process run its messages one at a time.
	crashLoop = 3
	// deadRun is a silence far longer than the gap between a live process's signs of life.
	deadRun = 15 * time.Second
	// abandonedLease leaves the broker time to deliver the message again.
	abandonedLease = 10 * time.Minute
	// forgottenLease ends the warning, since nothing else would for a message that a person has discarded.
	forgottenLease = 7 * 24 * time.Hour
	maxAbandoned   = 1000
	// forgottenConsumer ends the warning for a handler that was deleted, which leaves no other sign.
	forgottenConsumer = 7 * 24 * time.Hour
)

// State is what a consumer is doing, in the words that a person sees.
type State string

// The states.
const (
	StateRunning State = "running"
	StatePaused  State = "paused"
	StateSlowed  State = "slowed"
	StateNotSeen State = "not seen lately"
	// StateIdle is for a silent consumer that gives a sign of life only when it gets a message.
	StateIdle    State = "idle"
	StateMerging State = "merging"
	// StateRetired is for one that was merged into another, dropped by a build, or last seen a week ago.
	StateRetired State = "retired"
)

// StateOf judges a row of Consumers.
func (v *Vitals) StateOf(c tables.Consumer) State {
	switch {
	case c.InMerge():
		return StateMerging
	case c.MergedInto != "", !c.Alive() && (c.DroppedIn != 0 || v.Age(LastSeen(c)) > forgottenConsumer):
		return StateRetired
	case c.State == tables.ConsumerPaused:
		return StatePaused
	case c.Slowed:
		return StateSlowed
	case c.Alive():
		return StateRunning
	case c.Intake != tables.IntakeFromStart:
		return StateIdle
	}
	return StateNotSeen
}

// LastSeen is a consumer's last sign of life.
func LastSeen(c tables.Consumer) time.Time { return later(c.AliveAt, c.CreatedAt) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (v *Vitals) consumer(name string) (tables.Consumer, bool) {
	i := slices.IndexFunc(v.Consumers.Value, func(c tables.Consumer) bool { return c.Name == name })
	if i < 0 {
		return tables.Consumer{}, false
	}
	return v.Consumers.Value[i], true
}

func (c *checks) registry(ctx context.Context) (string, error) {
	for _, consumer := range c.Consumers.Value {
		name := display.Text(consumer.Name)
		switch c.StateOf(consumer) {
		case StatePaused:
			c.paused(ctx, name)
		case StateMerging:
			into := display.Text(consumer.MergedInto)
			c.add(Finding{Level: Fail, Kind: HalfMerged, Consumer: name},
				fmt.Sprintf("the merge of %s into %s is unfinished, so only some of its records and messages have moved", name, into),
				fmt.Sprintf("wait for the merge, or if it was interrupted, run oncemill consumers merge %s %s again", name, into))
		case StateSlowed:
			c.add(Finding{Level: Fail, Kind: Slowed, Consumer: name, Since: consumer.AppliedAt},
				fmt.Sprintf("%s fails on every message, and has slowed to probes", name),
				"its log and oncemill waiting list name the cause: mend what it depends on, or if it has met a run of bad messages, "+
					"let it work through them; it resumes by itself")
		case StateNotSeen:
			// A shorter silence may be a restart.
			if seen := LastSeen(consumer); c.IsLate(seen) && !c.unreached[consumer.Name] {
				c.add(Finding{Level: Warn, Kind: NotSeen, Consumer: name, Since: seen},
					fmt.Sprintf("no process has run %s for %s", name, c.age(seen)), startConsumer(consumer)+"; if it was removed on purpose, this warning ends a week after its last run")
			}
		case StateRunning, StateIdle, StateRetired:
		}
	}
	return "none is paused, slowed, absent or half merged", c.Consumers.Err
}

func startConsumer(c tables.Consumer) string {
	if c.Service == "" {
		return "start its service"
	}
	return "start the service " + display.Text(c.Service).String()
}

func (c *checks) paused(ctx context.Context, name display.Text) {
	f, by := Finding{Level: Warn, Kind: Paused, Consumer: name}, ""
	if c.may(c.tables.Layout().History()) == nil {
		// The pause is reported even if the history cannot say whose it is.
		if last, err := c.tables.History.Pauses(ctx, string(name), 1); err == nil && len(last) == 1 && last[0].Kind == tables.HistoryPaused {
			if f.Since = last[0].Time; last[0].Actor != "" {
				by = "; it was paused by " + display.Text(last[0].Actor).Summary(100)
			}
		}
	}
	c.add(f, fmt.Sprintf("%s is paused, so its backlog grows at the broker, which may expire it%s", name, by), fmt.Sprintf("run oncemill consumers resume %s", name))
}

func (c *checks) letters(context.Context) (string, error) {
	for _, l := range c.Letters.Value {
		name := display.Text(l.Consumer)
		c.add(Finding{Level: Warn, Kind: DeadLetters, Consumer: name, Since: l.First},
			fmt.Sprintf("%s of %s, the newest parked %s ago", count(l.Amount, "dead letter"), name, c.age(l.Last)),
			fmt.Sprintf("run oncemill dead list --consumer %s, mend the cause, then replay", name))
	}
	return "none", c.Letters.Err
}

func (c *checks) waiting(context.Context) (string, error) {
	var total tables.Amount
	for _, w := range c.Waiting.Value {
		total = total.Plus(w.Messages)
		name, messages := display.Text(w.Consumer), count(w.Messages, "waiting message")
		consumer, _ := c.consumer(w.Consumer)
		// A pause and an open breaker have findings of their own, which explain the wait.
		explained := consumer.State == tables.ConsumerPaused || consumer.Slowed
		if !explained && c.IsLate(w.FirstDue) {
			cause, fix := c.whyOverdue(w.Consumer)
			c.add(Finding{Level: Fail, Kind: Overdue, Consumer: name, Since: w.FirstDue},
				fmt.Sprintf("%s has %s, and one has been due for %s%s", name, messages, c.age(w.FirstDue), cause), fix)
		} else if !explained && c.IsLate(w.Since) {
			c.add(Finding{Level: Warn, Kind: LongWait, Consumer: name, Since: w.Since},
				fmt.Sprintf("%s has %s, the oldest for %s", name, messages, c.age(w.Since)),
				fmt.Sprintf("run oncemill waiting list --consumer %s, then mend the cause, or park the message so that its key moves on", name))
		}
		if w.HeldKeys.N > 0 {
			c.add(Finding{Level: Warn, Kind: HeldKeys, Consumer: name, Since: w.HeldSince},
				fmt.Sprintf("%s has %s held behind dead letters, the first behind %s", name, count(w.HeldKeys, "key"), w.FirstHolder),
				fmt.Sprintf("run oncemill dead show %s, then replay or discard each such letter", w.FirstHolder))
		}
	}
	return count(total, "waiting message"), c.Waiting.Err
}

func (c *checks) whyOverdue(name string) (cause, fix string) {
	switch consumer, registered := c.consumer(name); {
	case c.Consumers.Err != nil:
		return "", "see that the consumer is running, and read its log"
	case registered && !consumer.TakesWaiting():
		return ", because its handler has no way to take them", "add the guard with guard.Install(router)"
	case consumer.Alive():
		return ", although it is running", "if the count is falling, let it catch up; otherwise look in its log for a handler that hangs"
	default:
		return ", because no process is taking them",
			"start the consumer, with guard.Install(router) if its topic is quiet; if it was renamed, run oncemill consumers merge"
	}
}

func (c *checks) crashes(ctx context.Context) (string, error) {
	if err := c.may(c.tables.Layout().Runs()); err != nil {
		return "", err
	}
	services, err := c.tables.Runs.Deaths(ctx, deadRun)
	for _, d := range services {
		if d.Runs < crashLoop {
			continue
		}
		fix := "read the end of those processes' logs; if a message is the cause, keep restarting the service, and it parks that message by itself"
		if d.Noted > 0 {
			fix = "keep restarting the service: it now runs messages one at a time, and parks the one that ends it with the reason crashed"
		}
		c.add(Finding{Level: Warn, Kind: CrashLoop},
			fmt.Sprintf("%s ended uncleanly soon after its start %s in the last hour", display.Text(d.Service), display.Count(d.Runs, "time")), fix)
	}
	return "no service keeps ending soon after its start", err
}

// leases reads the whole table of leases.
func (r *Report) leases(ctx context.Context, s Source) {
	c := &checks{Vitals: &Vitals{Source: s, tables: s.Engine.Tables()}, report: r}
	c.run(ctx, "leases", c.abandoned)
}

func (c *checks) abandoned(ctx context.Context) (string, error) {
	l := c.tables.Layout()
	if err := c.may(l.Leases(), l.Waiting(), l.DeadLetters()); err != nil {
		return "", err
	}
	keys, err := c.tables.LeaseReport.Abandoned(ctx, abandonedLease, forgottenLease, maxAbandoned)
	if err == nil && len(keys) > 0 {
		name := display.Text(keys[0].Consumer)
		c.add(Finding{Level: Warn, Kind: AbandonedLeases, Consumer: name, BizID: display.Text(keys[0].BizID)},
			fmt.Sprintf("%s taken and never finished, with no waiting message or dead letter left; the latest is that of %s for %s",
				count(tables.Amount{N: int64(len(keys)), AtLeast: len(keys) == maxAbandoned}, "lease"), name, display.Text(keys[0].BizID)),
			"ask the outside system whether the effect happened; if it did not, see that the consumer runs, or publish the message again under its bizId")
	}
	return "none was left unfinished", err
}
