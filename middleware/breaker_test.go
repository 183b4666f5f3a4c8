package middleware_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

func TestAnOutageOfAnotherServiceParksNothing(t *testing.T) {
	t.Parallel()
	for name, wiring := range wirings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				// These attempts last a fraction of the outage, which ends only after 30 probes.
				s := newShop(t, db, middleware.Config{MaxAttempts: 4, MinBackoff: 500 * time.Millisecond, MaxBackoff: 500 * time.Millisecond, GroupSize: wiring.groupSize})
				var healed atomic.Bool
				msgs, ledger := orders(400)
				s.publish(msgs...)
				wiring.add(s, func(msg *message.Message) error {
					if !healed.Load() {
						return errHandler
					}
					return s.effect(msg)
				})
				s.awaitEvents(oncemill.EventSlowed, 1)
				s.awaitEvents(oncemill.EventWaiting, 100)
				require.Less(t, db.Count("waiting_message"), 200, "the backlog stays with the broker")

				healed.Store(true)
				s.awaitEvents(oncemill.EventApplied, len(msgs))
				assert.Equal(t, ledger, s.Ledger())
				assert.Empty(t, s.deadLetters())
				assert.NotEmpty(t, s.seen(oncemill.EventResumed))
			}, map[bool][]string{false: {testdb.Postgres}}[name == "install"]...)
		})
	}
}

func TestARunOfBadMessagesCannotKeepTheBreakerOpen(t *testing.T) {
	t.Parallel()
	s, bad := newShop(t, testdb.New(t, testdb.Postgres), middleware.Config{MaxAttempts: 3, MaxBackoff: 200 * time.Millisecond}), failing()
	for i := range 150 { // over twice the window
		bad.bizIDs = append(bad.bizIDs, fmt.Sprint("bad ", i))
		s.publish(order(bad.bizIDs[i]))
	}
	s.install(bad.handler(s.rig, errHandler))
	s.awaitEvents(oncemill.EventSlowed, 1)
	good := 0
	testdb.Await(t, "the bad messages are parked", func() bool {
		good++
		s.publish(order(fmt.Sprint("good ", good)))
		return len(s.seen(oncemill.EventParked)) == 150
	})
	s.awaitEvents(oncemill.EventApplied, good)
	assert.Len(t, s.Ledger(), good)
}
