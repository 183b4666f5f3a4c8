package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/outbox"
)

// Move is one topic's change of broker.
type Move struct {
	Site
	Topic, To string
	// MaxPause is how long the topic may wait for the old broker to drain. The default is a minute.
	MaxPause time.Duration
	// Settle, if set, takes a group that has been [Empty] for that long as drained.
	Settle time.Duration
	// Force asks the old broker nothing, and so gives up order. It is for one that is gone.
	Force bool
	// Progress, if set, is told what the switch is waiting for.
	Progress func(waitingFor string)
}

const (
	// pauseLease is how long a topic stays paused after its switch has died.
	pauseLease = 10 * time.Second
	lookEvery  = 200 * time.Millisecond
)

// Plan is a move that has been checked.
type Plan struct {
	// From is the topic's broker now. If that is To, there is nothing to do.
	From string
	// Groups is the state of each group on that broker. It is empty with Force.
	Groups []Group

	move  Move
	drain *drain
}

// Switch plans a move and runs it.
func Switch(ctx context.Context, m Move) error {
	plan, err := Prepare(ctx, m)
	if err != nil {
		return err
	}
	return plan.Run(ctx)
}

// Prepare changes nothing. It refuses a move that would strand a group, or whose end could not be seen.
func Prepare(ctx context.Context, m Move) (*Plan, error) {
	m.MaxPause = cmp.Or(m.MaxPause, time.Minute)
	if m.Settle >= m.MaxPause {
		return nil, fmt.Errorf("the time to settle, %s, must be less than the longest pause, %s", m.Settle, m.MaxPause)
	}
	next, err := m.broker(m.To)
	if err != nil {
		return nil, err
	}
	stored, err := m.Producer.Tables().Routes.Of(ctx, m.Topic)
	if err != nil {
		return nil, err
	}
	// A topic that has been quiet since before there were routes is where NewRelay sent it.
	p := &Plan{move: m, From: outbox.DefaultBroker}
	if len(stored) > 0 {
		p.From = stored[0].Broker
	}
	if p.From == m.To && len(stored) > 0 {
		return p, nil
	}
	var readers []Group
	if m.Force {
		readers, err = m.registeredGroups(ctx)
	} else {
		err = p.lookAtOld(ctx)
		readers = p.Groups
	}
	if err != nil {
		return nil, err
	}
	if len(stored) == 0 && len(readers) == 0 {
		return nil, fmt.Errorf("the topic %s is %w: it has no route and no consumer. A new topic gets its broker from routes in the configuration",
			display.Text(m.Topic), ErrUnknown)
	}
	return p, m.checkReaders(ctx, next, readers)
}

func (p *Plan) lookAtOld(ctx context.Context) (err error) {
	m := p.move
	p.drain = &drain{Site: m.Site, topic: m.Topic}
	if p.drain.old, err = m.broker(p.From); err != nil {
		return fmt.Errorf("the topic goes to %.64q now, but %w", p.From, err)
	}
	if p.Groups, err = p.drain.look(ctx, true); err != nil {
		return fmt.Errorf("cannot tell when %s is drained; if it is gone for good, pass --force: %w", p.From, err)
	}
	for _, g := range p.Groups {
		if !g.provable && m.Settle == 0 {
			return fmt.Errorf("%s does not count all the messages that the group %s may still hold, and that group's records cannot be checked: "+
				"pass --consumer-db with its database, or --settle 10s to take an empty queue as drained after that time", p.From, display.Text(g.Name))
		}
	}
	return nil
}

func (m Move) registeredGroups(ctx context.Context) (groups []Group, _ error) {
	for _, db := range m.databases() {
		consumers, err := db.Tables().Consumers.All(ctx, nil)
		if err != nil {
			return nil, err
		}
		for _, c := range consumers {
			if c.Topic == m.Topic && c.Group != "" && c.MergedInto == "" && c.DroppedIn == 0 && !slices.Contains(m.IgnoreGroups, c.Group) {
				groups = append(groups, Group{Name: c.Group})
			}
		}
	}
	return groups, nil
}

// checkReaders makes sure that the new broker keeps messages for each of the groups. A group
// outlasts its members, so one that is running must be running there too.
func (m Move) checkReaders(ctx context.Context, next *adapters.Broker, groups []Group) error {
	there, err := next.Backlog(ctx, m.Topic)
	if err != nil {
		return fmt.Errorf("ask %s for its groups: %w", m.To, err)
	}
	var absent []string
	for _, g := range groups {
		if !slices.ContainsFunc(there, func(b adapters.Backlog) bool { return b.Group == g.Name && (b.Running || !g.Running) }) {
			absent = append(absent, display.Text(g.Name).String())
		}
	}
	if len(absent) > 0 {
		return fmt.Errorf("these groups do not read %s from %s, and would be stranded: %s. "+
			"Deploy them with both brokers first, or pass --ignore-group for one that is retired", display.Text(m.Topic), m.To, strings.Join(absent, ", "))
	}
	return nil
}

// Run makes the move. After an error the topic goes on by its old broker, unless the error says otherwise.
func (p *Plan) Run(ctx context.Context) error {
	m, routes := p.move, p.move.Producer.Tables().Routes
	if p.From == m.To {
		return nil
	}
	if err := m.Producer.Allows(schema.Switching); err != nil {
		return err
	}
	if _, err := routes.InForce(ctx, []string{m.Topic}, func(string) string { return p.From }); err != nil {
		return err
	}
	pause, err := routes.Pause(ctx, m.Topic, p.From, m.To, pauseLease)
	if err != nil {
		return err
	}
	// An interrupt must not cut off the last statement, or its outcome would be unknown.
	ending, cancel := backoff.Outlast(ctx, pauseLease/2)
	defer cancel()
	if !m.Force {
		if err := p.drainUnder(ctx, pause); err != nil {
			_ = pause.End(ending) // if this fails too, the pause runs out
			return fmt.Errorf("the route is unchanged: %w", err)
		}
	}
	if err = pause.Switch(ending, pauseLease/5); err == nil {
		return nil
	}
	if now, readErr := routes.Of(ending, m.Topic); readErr == nil && len(now) > 0 && now[0].Broker == m.To {
		return nil // only the reply was lost
	}
	return fmt.Errorf("the switch was not confirmed, so see oncemill routes before you try again: %w", err)
}

// drainUnder renews the pause for as long as it waits.
func (p *Plan) drainUnder(ctx context.Context, pause tables.RoutePause) error {
	ctx, stop := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer stop(nil)
	renewing.Go(func() {
		for backoff.Sleep(ctx, pauseLease/5) {
			if err := pause.Renew(ctx, pauseLease); errors.Is(err, tables.ErrPauseLapsed) {
				stop(err)
			}
		}
	})
	if err := p.awaitDrained(ctx, pause); err != nil {
		return err
	}
	// A process that reads only the new broker would not yet know that a key's last message is waiting.
	backoff.Sleep(ctx, tables.WaitingSeenWithin)
	return context.Cause(ctx)
}

// awaitDrained outlasts errors, since the broker or a database may be back before the pause is used up.
func (p *Plan) awaitDrained(ctx context.Context, pause tables.RoutePause) error {
	limited, cancel := context.WithTimeout(ctx, p.move.MaxPause)
	defer cancel()
	w := &wait{plan: p, pause: pause, emptySince: map[string]time.Time{}, drained: map[string]bool{}}
	for waitingFor := "the first answer"; ; {
		now, err := w.check(limited)
		switch {
		case err == nil && now == "":
			return nil
		case err == nil:
			waitingFor = now
		case limited.Err() == nil:
			waitingFor = err.Error()
		}
		if p.move.Progress != nil {
			p.move.Progress(waitingFor)
		}
		if !backoff.Sleep(limited, lookEvery) {
			return cmp.Or(context.Cause(ctx), fmt.Errorf("%s was not drained within %s: %s", p.From, p.move.MaxPause, waitingFor))
		}
	}
}

// wait is what one pause has found out so far.
type wait struct {
	plan  *Plan
	pause tables.RoutePause
	// stopped is set once every lease from before the pause has ended. A later lease sends nothing.
	stopped    bool
	emptySince map[string]time.Time
	// drained is kept, because whatever such a group gets later is from another producer.
	drained map[string]bool
}

// check says what is still to be waited for, or "".
func (w *wait) check(ctx context.Context) (string, error) {
	if !w.stopped {
		leased, err := w.pause.Leased(ctx)
		if err != nil || leased > 0 {
			return "relays are still sending " + display.Count(leased, "message"), err
		}
		w.stopped = true
	}
	groups, err := w.plan.drain.look(ctx, false)
	if err != nil {
		return "", err
	}
	var left []string
	for _, g := range groups {
		if g.State != Empty {
			delete(w.emptySince, g.Name)
		} else if w.emptySince[g.Name].IsZero() {
			w.emptySince[g.Name] = time.Now()
		}
		settle := w.plan.move.Settle
		if g.State == Drained || (g.State == Empty && settle > 0 && time.Since(w.emptySince[g.Name]) >= settle) {
			w.drained[g.Name] = true
		}
		if !w.drained[g.Name] {
			left = append(left, g.String())
		}
	}
	return strings.Join(left, ", "), nil
}
