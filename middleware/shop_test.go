package middleware_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
)

// shop is a rig behind one of our adapters, so that its messages can wait in the table.
type shop struct {
	*rig
	broker *adapters.Broker
}

func newShop(t *testing.T, db *testdb.DB, cfg middleware.Config) shop {
	broker := must(adapters.Open(t.Context(), adapters.Config{URL: "memory://"}, memory.Driver()))
	t.Cleanup(func() { require.NoError(t, broker.Close()) })
	return shop{newRigWith(t, db, cfg), broker}
}

// next returns another process on the same database and broker.
func (s shop) next(cfg middleware.Config) shop { return shop{newRigWith(s.t, s.DB, cfg), s.broker} }

// wiring is one way to put a handler under the stack.
type wiring struct {
	groupSize int
	add       func(s shop, h message.NoPublishHandlerFunc)
}

var wirings = map[string]wiring{
	"install": {add: shop.install},
	"group":   {add: shop.install, groupSize: 16},
	"stack": {add: func(s shop, h message.NoPublishHandlerFunc) {
		s.router.AddConsumerHandler("deduct", topic, s.broker.Subscriber("stock"), h).AddMiddleware(s.guard.Stack)
		s.start()
	}},
	"batch": {add: func(s shop, h message.NoPublishHandlerFunc) {
		s.guard.Install(s.router)
		s.guard.AddBatchHandler(s.router, "deduct", topic, s.broker.Subscriber("stock"), func(_ context.Context, msgs []*message.Message) error {
			for _, msg := range msgs {
				if err := h(msg); err != nil {
					return err
				}
			}
			return nil
		})
		s.start()
	}},
}

func (s shop) install(h message.NoPublishHandlerFunc) {
	s.guard.Install(s.router)
	s.router.AddConsumerHandler("deduct", topic, s.broker.Subscriber("stock"), h)
	s.start()
}

func (s shop) publish(msgs ...*message.Message) {
	require.NoError(s.t, s.broker.Publisher().Publish(topic, msgs...))
}

func (r *rig) awaitEvents(kind oncemill.EventKind, n int) {
	r.t.Helper()
	testdb.Await(r.t, fmt.Sprint(n, " events of the kind ", kind), func() bool { return len(r.seen(kind)) >= n })
}

func (r *rig) awaitWaiting(n int) {
	r.t.Helper()
	testdb.Await(r.t, fmt.Sprint(n, " rows wait"), func() bool { return r.Count("waiting_message") == n })
}

// applied returns the bizIds that this process has applied, in order.
func (r *rig) applied() (bizIDs []string) {
	for _, e := range r.seen(oncemill.EventApplied) {
		bizIDs = append(bizIDs, e.Key.BizID)
	}
	return bizIDs
}

func keyed(key, bizID string) *message.Message {
	msg := order(bizID)
	msg.Metadata.Set(oncemill.MetadataKey, key)
	return msg
}

// faults says which orders a handler refuses for now.
type faults struct {
	mu     sync.Mutex
	bizIDs []string
}

func failing(bizIDs ...string) *faults { return &faults{bizIDs: bizIDs} }

func (f *faults) heal() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.bizIDs = nil
}

// handler writes its effect before it fails with err, so that a missing rollback shows.
func (f *faults) handler(r *rig, err error) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		f.mu.Lock()
		fails := slices.Contains(f.bizIDs, id(msg))
		f.mu.Unlock()
		if effectErr := r.effect(msg); effectErr != nil || !fails {
			return effectErr
		}
		return err
	}
}
