// Package adaptertest is the one contract that every adapter must keep, as
// tests. An adapter's own test calls [Run], and [RunRestart] on a private server.
package adaptertest

import (
	"cmp"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/faultproxy"
)

// Target is a broker under test, and what it supports.
type Target struct {
	// URL and Driver open it.
	URL    string
	Driver adapters.Driver
	// Configure, if set, adjusts every config before a case does.
	Configure func(*adapters.Config)

	// Offsets says that a Delivery's offset is real and survives redelivery.
	Offsets bool
	// OldMessages says that a new group gets what was published before it.
	OldMessages bool
	// Rebalances says that a member that joins takes some of the others' keys for itself.
	Rebalances bool
	// NoBursts says that the broker cannot keep one key's messages in order within a request.
	NoBursts bool
	// InexactBacklog says that the broker does not count the messages that a consumer holds.
	InexactBacklog bool
	// Retention is what the broker reports for a new topic.
	Retention time.Duration
	// TooLargeBytes is a size of incompressible payload that is refused. Required.
	TooLargeBytes int

	// Proxy returns a proxy that carries all of a client's traffic, and the URL
	// to use with it. Without it the cases that break connections do not run.
	Proxy func(t *testing.T) (*faultproxy.Proxy, string)
	// ForeignGoroutines are parts of the stacks of goroutines that the broker's
	// client library is known to leave behind.
	ForeignGoroutines []string
	// Database is the kind that the guard and the relay use, by default PostgreSQL.
	Database string
	// Concurrency is how many cases run at once, by default 4.
	Concurrency int
}

type testCase struct {
	name string
	run  func(*testing.T, Target)
}

// Run checks the whole contract. A case that the target does not support is
// left out rather than skipped, so a skip always means a missing server.
func Run(t *testing.T, target Target) {
	cases := []testCase{
		{"RoundTrip", testRoundTrip},
		{"TopicNames", testTopicNames},
		{"Delivery", testDelivery},
		{"DeliveryTime", testDeliveryTime},
		{"Groups", testGroups},
		{"Start/NewGroups", testNewGroupsStart},
		{"Start/ExistingGroupsStay", testExistingGroupsStay},
		{"Start/SeveralAtOnce", testSeveralDeclareAtOnce},
		{"NoAutoCreate", testNoAutoCreate},
		{"WindowIsFilledAndBounded", testWindow},
		{"KeyOrderThroughNacks", testKeyOrder},
		{"NackedKeyHoldsUpNoOther", testNackedKey},
		{"UnackedComesBack", testUnackedComesBack},
		{"WindowEndsFirst", testWindowEndsFirst},
		{"CloseDrains", testCloseDrains},
		{"RouterCloseLetsHandlersFinish", testRouterCloseLetsHandlersFinish},
		{"OverrunIsCancelled", testOverrunIsCancelled},
		{"WayBackIn", testWayBackIn},
		{"CloseLeaksNothing", testNoLeak},
		{"SiblingsOutliveAHandler", testSiblings},
		{"PublishErrors", testPublishErrors},
		{"Burst", testBurst},
		{"Retention", testRetention},
		{"Backlog", testBacklog},
		{"Guard/RepeatIsAbsorbed", testRepeatIsAbsorbed},
		{"Guard/MemberJoinsAndLeaves", testMemberJoinsAndLeaves},
		{"Guard/WaitingKeepsOrderThroughATakeover", testWaitingKeepsOrderThroughATakeover},
		{"Guard/ReplayNeedsNoRelay", testReplayNeedsNoRelay},
		{"Relay/TooLargeIsParked", testTooLargeIsParked},
		{"Relay/TopicWithoutGroupHoldsUpNoOther", testTopicWithoutGroup},
	}
	if target.Rebalances {
		cases = append(cases,
			testCase{"RebalanceLetsHandlersFinish", testRebalanceLetsHandlersFinish},
			testCase{"OwnedSinceATakeover", testOwnedSinceATakeover},
		)
	}
	if target.Proxy != nil {
		cases = append(cases,
			testCase{"Unreachable", testUnreachable},
			testCase{"Reconnects", testReconnects},
			testCase{"FrozenBroker", testFrozenBroker},
			testCase{"CheckFollowsTheBroker", testCheck},
			testCase{"ConnectLater", testConnectLater},
			testCase{"ConnectLaterToASilentBroker", testConnectLaterToASilentBroker},
			testCase{"Relay/CutKeepsOrder", testCutMidRelay},
		)
	}
	if !target.NoBursts {
		cases = append(cases, testCase{"Relay/BadRowInABacklog", testBadRowInABacklog})
	}
	if target.Proxy != nil && !target.NoBursts {
		cases = append(cases, testCase{"Relay/CutBurstKeepsOrder", testCutMidBurst})
	}
	cases = append(cases, watermillCases(target)...)

	// The cases mostly wait, so they are not held to -parallel.
	var running errgroup.Group
	running.SetLimit(cmp.Or(target.Concurrency, 4))
	for _, c := range cases {
		running.Go(func() error {
			t.Run(c.name, func(t *testing.T) { c.run(t, target) })
			return nil
		})
	}
	_ = running.Wait() // a case reports through t
}
