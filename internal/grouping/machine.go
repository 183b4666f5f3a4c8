package grouping

import (
	"errors"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
)

// machine is all the state of one handler's grouping. It has no lock, goroutine, clock
// or database: [Grouper] tells it of each event, and then asks it for new groups.
//
// Each member is in exactly one place: waiting, in a part, or in a group. It leaves
// with exactly one verdict.
type machine struct {
	pacer pacer
	// decide is the function of that name, unless a test has put a wrong one here.
	decide  func(*group, engine.Result) plan
	waiting []*member
	// parts are what is left of groups that broke up. They go first, and take no newcomers.
	parts [][]*member
	// slots holds the open groups, but for those that are overdue.
	slots []*group
}

func newMachine(maxSize int) machine { return machine{pacer: newPacer(maxSize), decide: decide} }

func (mc *machine) add(m *member) { mc.waiting = append(mc.waiting, m) }

// contextEnded stops the group that m is in. If it is in none, nextGroup will answer it.
func (mc *machine) contextEnded(m *member) {
	if m.group != nil {
		m.group.abort()
	}
}

// nextGroup returns a group to start, or nil. The caller must set its cancel function.
// Nothing waits for company: a free slot takes whatever is there, so groups grow only
// while every slot is taken.
func (mc *machine) nextGroup() *group {
	if mc.pacer.bypass() {
		for _, part := range mc.parts {
			dismiss(part, verdict{alone: true})
		}
		dismiss(mc.waiting, verdict{alone: true})
		mc.parts, mc.waiting = nil, nil
	}
	for len(mc.slots) < mc.pacer.slots && len(mc.parts)+len(mc.waiting) > 0 {
		if members := dismissEnded(mc.takeMembers()); len(members) > 0 {
			g := &group{members: members, current: nobody}
			for _, m := range members {
				m.group = g
			}
			mc.slots = append(mc.slots, g)
			return g
		}
	}
	return nil
}

// takeMembers removes the next group's members. A second copy of a key goes on
// waiting, so that it is acked only on the strength of a commit.
func (mc *machine) takeMembers() []*member {
	if len(mc.parts) > 0 {
		part := mc.parts[0]
		mc.parts = mc.parts[1:]
		return part
	}
	size := min(mc.pacer.size, len(mc.waiting))
	taken, keys := make([]*member, 0, size), make(map[oncemill.Key]struct{}, size)
	var left []*member
	for _, m := range mc.waiting {
		key := m.job.Claim().Record.Key
		if _, twice := keys[key]; twice || len(taken) == size {
			left = append(left, m)
		} else {
			taken, keys[key] = append(taken, m), struct{}{}
		}
	}
	mc.waiting = left
	return taken
}

// startRound notes that a transaction of g has claimed the fresh members.
func (mc *machine) startRound(g *group, fresh []int) {
	g.fresh = fresh
	if g.phase == broken {
		g.phase = handling
	}
	if g.rounds++; g.rounds > 1 { // the engine has started again, most likely after a deadlock
		mc.pacer.clashed()
	}
}

// checkOverdue is the watchdog. It returns when to call it again, or 0 for never.
func (mc *machine) checkOverdue(g *group, now time.Time) time.Duration {
	left, limited := g.timeLeft(now)
	if !limited {
		return 0
	}
	if left > 0 {
		return min(left, patience) // a handler may start meanwhile, and has less time than a claim
	}
	mc.freeSlot(g)
	if p, dissolve := decideOverdue(g); dissolve {
		if g.phase != claiming { // the handler may be waiting for another group's lock
			mc.pacer.clashed()
		}
		g.phase = dissolved
		g.abort()
		mc.carryOut(g, p, engine.Result{})
	}
	return 0
}

// finish acts on the engine's result for g.
func (mc *machine) finish(g *group, result engine.Result) {
	mc.freeSlot(g)
	switch {
	case result.Outcome.Partial():
		mc.pacer.disabled = true
	case result.Outcome != engine.Committed || g.phase == dissolved:
	case g.rounds > 0:
		mc.pacer.committed(g.took)
	default:
		mc.pacer.foundOnlyRepeats()
	}
	mc.carryOut(g, mc.decide(g, result), result)
	g.phase = finished
}

// finishAlone learns from a message that ran alone. While all of them do, this is the
// only way for the pacer to see that groups would be worth another try.
func (mc *machine) finishAlone(result engine.Result, took time.Duration) {
	switch {
	case errors.Is(result.Err, engine.ErrCommittedEarly): // by an earlier transaction, and not this one
	case result.Outcome.Partial():
		mc.pacer.disabled = true
	case result.Outcome == engine.Applied && mc.pacer.bypass():
		mc.pacer.committed(took)
	}
}

func (mc *machine) freeSlot(g *group) {
	mc.slots = slices.DeleteFunc(mc.slots, func(open *group) bool { return open == g })
}

func (mc *machine) carryOut(g *group, p plan, result engine.Result) {
	for _, token := range p.unverified { // first, because a member that has its verdict is no longer ours to change
		if token != 0 {
			for _, m := range g.members {
				m.job.Claim().Remember(token)
			}
		}
	}
	for _, part := range p.regroup {
		for _, m := range part {
			m.group = nil
		}
		if len(part) > 0 {
			mc.parts = append(mc.parts, part)
		}
	}
	for i := range p.answer {
		dismiss(p.answer[i:i+1], verdict{result: result.For(i)})
	}
	dismiss(p.alone, verdict{alone: true})
}

// dismissEnded answers the members whose context has ended, and returns the others.
func dismissEnded(members []*member) []*member {
	ended := func(m *member) bool { return m.job.Context().Err() != nil }
	if !slices.ContainsFunc(members, ended) {
		return members
	}
	var others []*member // a new slice, because a part shares its array with a group that may still be running
	for i, m := range members {
		if ended(m) {
			dismiss(members[i:i+1], verdict{result: engine.Result{Outcome: engine.Failed, Err: m.job.Context().Err()}})
		} else {
			others = append(others, m)
		}
	}
	return others
}

func dismiss(members []*member, v verdict) {
	for _, m := range members {
		m.group = nil
		m.verdict <- v
	}
}
