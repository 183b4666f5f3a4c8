//go:build linux

package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/testkit/services"
)

type action string

const (
	kill       action = "kill"
	pause      action = "pause"
	cut        action = "cut"
	delay      action = "delay"
	dropCommit action = "drop-commit-reply"
	killServer action = "kill-server"
	restart    action = "restart"
	outage     action = "outage"
	move       action = "move"
	wipe       action = "wipe"

	killLeader   action = "kill-leader"
	freezeLeader action = "freeze-leader"
	cutOffLeader action = "cut-off-leader"
	stallStandby action = "stall-standby"
	stopNode     action = "stop-node"
	rejoin       action = "rejoin"
)

const (
	targetDatabase   = "database"
	targetBroker     = "broker"
	targetDependency = "dependency"
)

// fault is one thing done to the run.
type fault struct {
	action action
	// point is where a kill or a pause strikes. With none, it strikes slot at once.
	point point
	slot  int
	// node is the one that stopNode stops.
	node int
	// target is a server or, for dropCommit and restart, a role.
	target string
	lasts  time.Duration
}

func (f fault) String() string {
	switch {
	case f.target != "":
		return string(f.action) + ":" + f.target
	case f.point == nowhere:
		return string(f.action) + ":random"
	}
	return string(f.action) + ":" + f.point.String()
}

// A schedule deals these out in turn, so a short one still has those at the front.
var (
	killFaults = []fault{
		{action: kill, point: afterClaim},
		{action: kill, point: afterHandler},
		{action: kill, point: afterCommit},
		{action: kill, point: afterPublish},
		{action: kill},
		{action: kill, point: beforePublish},
		{action: kill, point: beforeSubmit},
		{action: kill, point: afterSubmit},
		{action: kill},
		{action: kill},
	}
	otherFaults = []fault{
		{action: dropCommit, target: string(roleConsumer)},
		{action: cut, target: targetDatabase},
		{action: cut, target: targetBroker},
		{action: pause, point: afterPublish},
		{action: pause, point: afterClaim},
		{action: delay, target: targetDatabase},
		{action: delay, target: targetBroker},
		{action: pause, point: afterHandler},
		{action: pause, point: afterCommit},
		{action: pause},
		{action: pause, point: beforePublish},
		{action: dropCommit, target: string(roleProducer)},
	}
)

// newSchedule returns the faults in the order that the seed gives them.
func newSchedule(o options, networkedDB bool, servers []services.Name, clusters []string) []fault {
	var others []fault
	for _, f := range otherFaults {
		if networkedDB || (f.action != dropCommit && f.target != targetDatabase) {
			others = append(others, f)
		}
	}
	var schedule []fault
	for i := range o.kills {
		schedule = append(schedule, killFaults[i%len(killFaults)])
	}
	for i := range o.faults {
		f := others[i%len(others)]
		if f.action == pause && i/len(others)%2 == 0 {
			// Past a relay's lease and a Kafka session, so the worker wakes to find its work taken over.
			f.lasts = max(o.lease, sessionTimeout) + time.Second
		}
		schedule = append(schedule, f)
	}
	for i := range o.serverKills * len(servers) {
		schedule = append(schedule, fault{action: killServer, target: string(servers[i%len(servers)])})
	}
	for range o.restarts {
		schedule = append(schedule, fault{action: restart, target: string(roleConsumer)})
	}
	for range o.planted.Outages {
		schedule = append(schedule, fault{action: outage, target: targetDependency, lasts: o.outage})
	}
	for _, target := range clusters {
		schedule = append(schedule, failovers(o, target)...)
	}
	random := rand.New(rand.NewPCG(o.seed, 0))
	random.Shuffle(len(schedule), func(i, j int) { schedule[i], schedule[j] = schedule[j], schedule[i] })
	for i := range schedule {
		f := &schedule[i]
		f.slot = random.IntN(workers)
		f.lasts = max(f.lasts, time.Duration(100+random.IntN(700))*time.Millisecond)
	}
	schedule = withRejoins(schedule)
	if o.turns() {
		turn := fault{action: move, target: targetBroker}
		if o.wipeBroker {
			turn.action = wipe
		}
		schedule = slices.Insert(schedule, len(schedule)/2, turn)
	}
	return schedule
}

// failovers returns what is done to one cluster. A stopNode stands for a whole rolling restart.
func failovers(o options, target string) (faults []fault) {
	kinds, n := []action{killLeader, freezeLeader, cutOffLeader}, o.brokerFailovers
	if target == targetDatabase {
		kinds, n = slices.Insert(kinds, 0, stallStandby), o.dbFailovers
	}
	if o.naive && target == targetDatabase {
		return []fault{{action: stallStandby, target: target}}
	} else if o.naive {
		return nil
	}
	for i := range n {
		faults = append(faults, fault{action: kinds[i%len(kinds)], target: target})
	}
	return append(faults, slices.Repeat([]fault{{action: stopNode, target: target}}, o.rolls)...)
}

// withRejoins follows each loss of a node with its return. Nothing comes between
// them, since the kill of a worker would hide that it had stalled.
func withRejoins(schedule []fault) (all []fault) {
	for _, f := range schedule {
		back := fault{action: rejoin, target: f.target}
		switch f.action {
		case killLeader, freezeLeader, cutOffLeader, stallStandby:
			all = append(all, f, back)
		case stopNode:
			for f.node = 1; f.node <= clusterSize[f.target]; f.node++ {
				all = append(all, f, back)
			}
		default:
			all = append(all, f)
		}
	}
	return all
}
