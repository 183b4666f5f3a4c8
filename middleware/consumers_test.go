package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// fleet is a broker and a database, on which a test deploys one build after another.
// A new group reads the topic from its start, as after a rename on Kafka.
type fleet struct {
	*testdb.DB
	t        *testing.T
	broker   *adapters.Broker
	operator *engine.Engine
	// guarding puts a guard on a router.
	guarding func(*middleware.Guard, *message.Router)
	sent     []string
}

var waysOfGuarding = map[string]func(*middleware.Guard, *message.Router){
	"Install":    (*middleware.Guard).Install,
	"Stack":      func(g *middleware.Guard, r *message.Router) { r.AddMiddleware(g.Stack) },
	"Middleware": func(g *middleware.Guard, r *message.Router) { r.AddMiddleware(g.Middleware) },
}

func newFleet(t *testing.T, db *testdb.DB, way string) *fleet {
	broker := must(adapters.Open(context.Background(), adapters.Config{URL: "memory://"}, memory.Driver()))
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	return &fleet{DB: db, t: t, broker: broker, operator: engine.Of(db.Store(store.Config{})), guarding: waysOfGuarding[way]}
}

// inEachWay runs a test with each way of guarding, each on another kind of database.
func inEachWay(t *testing.T, test func(t *testing.T, f *fleet)) {
	t.Parallel()
	for way, kind := range map[string]string{"Install": testdb.Postgres, "Stack": testdb.MySQL, "Middleware": testdb.SQLite} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			test(t, newFleet(t, testdb.New(t, kind), way))
		})
	}
}

func (f *fleet) send(n int) {
	for range n {
		f.sent = append(f.sent, fmt.Sprint("A-", len(f.sent)))
		require.NoError(f.t, f.broker.Publisher().Publish(topic, order(f.sent[len(f.sent)-1])))
	}
}

func (f *fleet) awaitLedger(entries int) {
	f.t.Helper()
	testdb.Await(f.t, fmt.Sprint("the ledger has ", entries, " entries"), func() bool { return f.Count("ledger") >= entries })
}

// pod is one process, with a store and a router of its own.
type pod struct {
	*rig
	fleet  *fleet
	ended  chan struct{}
	runErr error
}

func (f *fleet) pod(cfg middleware.Config) *pod {
	p := &pod{rig: newRig(f.t, f.DB, cfg), fleet: f, ended: make(chan struct{})}
	f.guarding(p.guard, p.router)
	return p
}

// reading adds a handler that writes the bizId to the ledger.
func (p *pod) reading(handler, group string) *pod { return p.handling(handler, group, p.effect) }

func (p *pod) handling(handler, group string, h message.NoPublishHandlerFunc) *pod {
	p.router.AddConsumerHandler(handler, topic, p.fleet.broker.Subscriber(group), h)
	return p
}

func (p *pod) run() *pod {
	go func() {
		defer close(p.ended)
		p.runErr = p.router.Run(p.t.Context())
	}()
	p.t.Cleanup(func() { <-p.ended })
	select {
	case <-p.router.Running():
	case <-p.ended:
	}
	return p
}

func (p *pod) stop() {
	p.t.Helper()
	require.NoError(p.t, p.router.Close())
	<-p.ended
	require.NoError(p.t, p.runErr)
}

// refusal returns the text of the refusal, and stops the pod. Install fails the router's
// Run, and the others log it.
func (p *pod) refusal() string {
	p.t.Helper()
	p.run()
	if strings.HasSuffix(p.t.Name(), "Install") {
		require.Error(p.t, p.runErr)
		return p.runErr.Error()
	}
	testdb.Await(p.t, "the refusal is logged", func() bool { return strings.Contains(p.logged(), `level=ERROR msg="handler is refused`) })
	p.stop()
	assert.Zero(p.t, p.Count("dead_letter")+p.Count("waiting_message"), "no message is to blame")
	return strings.ReplaceAll(p.logged(), `\"`, `"`)
}

func (p *pod) awaitDuplicates(n int) {
	p.t.Helper()
	testdb.Await(p.t, "the repeats are skipped", func() bool { return len(p.seen(oncemill.EventDuplicate)) >= n })
}

func (f *fleet) merge(from, into string) {
	f.t.Helper()
	require.NoError(f.t, must(consumers.PlanMerge(f.t.Context(), f.operator, from, into)).Run(f.t.Context()))
}

func TestARenamedHandlerAndGroupDoubleNothing(t *testing.T) {
	inEachWay(t, func(t *testing.T, f *fleet) {
		first := f.pod(middleware.Config{}).reading("deduct", "stock").run()
		f.send(45)
		f.awaitLedger(45)
		first.stop()

		text := f.pod(middleware.Config{}).reading("deduct-v2", "stock-v2").refusal()
		assert.Contains(t, text, `Consumers: map[string]string{"deduct-v2": "deduct"}`)
		assert.Contains(t, text, `NewConsumers: []string{"deduct-v2"}`)

		pinned := f.pod(middleware.Config{Consumers: map[string]string{"deduct-v2": "deduct"}}).reading("deduct-v2", "stock-v2").run()
		f.send(18)
		f.awaitLedger(63)
		pinned.awaitDuplicates(45)
		assert.Equal(t, testdb.Once(f.sent...), f.Ledger())
	})
}

func TestPinningTheOldNameLateDoublesNothing(t *testing.T) {
	inEachWay(t, func(t *testing.T, f *fleet) {
		first := f.pod(middleware.Config{}).reading("deduct", "stock").run()
		f.send(45)
		f.awaitLedger(45)
		first.stop()
		declared := f.pod(middleware.Config{NewConsumers: []string{"deduct-v2"}}).reading("deduct-v2", "stock").run()
		f.send(18)
		f.awaitLedger(63)
		declared.stop()

		pin := middleware.Config{Consumers: map[string]string{"deduct-v2": "deduct"}}
		assert.Contains(t, f.pod(pin).reading("deduct-v2", "rewound").refusal(), `oncemill consumers merge "deduct-v2" "deduct"`)
		f.merge("deduct-v2", "deduct")
		f.pod(pin).reading("deduct-v2", "rewound").run().awaitDuplicates(63)
		assert.Equal(t, testdb.Once(f.sent...), f.Ledger())
	})
}

func TestTwoServicesUnderOneNameAreRefused(t *testing.T) {
	inEachWay(t, func(t *testing.T, f *fleet) {
		f.pod(middleware.Config{Service: "shop/stock"}).reading("handle", "stock").run()
		f.send(10)
		f.awaitLedger(10)

		billing := middleware.Config{Service: "shop/billing"}
		refused := f.pod(billing).reading("handle", "billing")
		assert.Contains(t, refused.refusal(), `Consumers: map[string]string{"handle": "billing.handle"}`)
		assert.Empty(t, refused.seen(oncemill.EventDuplicate))

		billing.Consumers = map[string]string{"handle": "billing.handle"}
		f.pod(billing).reading("handle", "billing").run()
		f.awaitLedger(20) // so the refused process has acked nothing
	})
}

func TestASecondHandlerNeedsNoDeclaration(t *testing.T) {
	inEachWay(t, func(_ *testing.T, f *fleet) {
		first := f.pod(middleware.Config{}).reading("deduct", "stock").run()
		f.send(5)
		f.awaitLedger(5)
		first.stop()

		// The first handler has caught up, so it gets no message that would show the guard its name.
		f.pod(middleware.Config{}).reading("deduct", "stock").reading("bill", "billing").reading("mail", "mail").run()
		f.awaitLedger(15)
	})
}

func TestAHandlerWaitsForTheOneInARouterThatRunsLater(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testdb.New(t, testdb.SQLite), "Install")
	first := f.pod(middleware.Config{}).reading("deduct", "stock").run()
	f.send(5)
	f.awaitLedger(5)
	first.stop()

	p := f.pod(middleware.Config{}).reading("bill", "billing")
	later := must(message.NewRouter(message.RouterConfig{}, nil))
	p.guard.Install(later)
	later.AddConsumerHandler("deduct", topic, f.broker.Subscriber("stock"), p.effect)
	require.NoError(t, p.run().runErr)
	assert.Equal(t, 5, f.Count("ledger"))
	p.background(later.Run)
	f.awaitLedger(10)
}

func TestARenameIsRefusedBehindAForeignSubscriber(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	deploy := func(handler string) (*rig, *feed) {
		r, f := newRig(t, db, middleware.Config{}), newFeed()
		r.guard.Install(r.router)
		r.router.AddConsumerHandler(handler, topic, f, r.effect)
		r.start()
		return r, f
	}
	first, f := deploy("deduct")
	f.mustAck(t, order("A-1"))
	require.NoError(t, first.router.Close())

	renamed, f := deploy("deduct-v2")
	acked := f.send(order("A-1"))
	testdb.Await(t, "it is refused", func() bool { return strings.Contains(renamed.logged(), "may have been renamed") })
	require.NoError(t, renamed.router.Close())
	assert.False(t, <-acked)
	assert.Equal(t, testdb.Once("A-1"), db.Ledger())
}

func TestAPausedConsumerStartsNothingAndLosesNothing(t *testing.T) {
	inEachWay(t, func(t *testing.T, f *fleet) {
		var billed atomic.Int64
		p := f.pod(middleware.Config{MaxAttempts: 1}).reading("deduct", "stock")
		p.handling("bill", "billing", func(*message.Message) error { billed.Add(1); return nil }).run()
		f.send(1)
		f.awaitLedger(1)

		must(consumers.SetPaused(t.Context(), f.operator, "deduct", true))
		testdb.Await(t, "the process has noticed", func() bool {
			if strings.HasSuffix(t.Name(), "Middleware") { // which has no poller, so only a message makes it look
				f.send(1)
			}
			return strings.Contains(p.logged(), "consumer is paused")
		})
		before := len(f.sent)
		f.send(20)
		testdb.Await(t, "the other handler has had them", func() bool { return billed.Load() == int64(len(f.sent)) })
		assert.LessOrEqual(t, f.Count("ledger"), before)
		p.stop() // which must not wait for the end of the pause

		f.pod(middleware.Config{MaxAttempts: 1}).reading("deduct", "stock").run()
		must(consumers.SetPaused(t.Context(), f.operator, "deduct", false))
		f.awaitLedger(len(f.sent))
		assert.Equal(t, testdb.Once(f.sent...), f.Ledger())
		assert.Zero(t, f.Count("dead_letter")+f.Count("waiting_message"))
	})
}

func TestAMergeKeepsOrderBehindAWaitingMessage(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		f := newFleet(t, db, "Install")
		publish := func(bizID string) {
			msg := order(bizID)
			msg.Metadata.Set(oncemill.MetadataKey, "account-1")
			require.NoError(t, f.broker.Publisher().Publish(topic, msg))
		}
		// Both names read with one group. The first leaves a message waiting, and one behind it.
		cfg := middleware.Config{MaxAttempts: 1 << 30, NewConsumers: []string{"new"}, GroupSize: 8}
		old := f.pod(cfg).handling("old", "stock", func(*message.Message) error { return errHandler }).run()
		publish("1")
		publish("2")
		testdb.Await(t, "both wait", func() bool { return len(old.seen(oncemill.EventWaiting)) == 2 })
		old.stop()

		var mu sync.Mutex
		var applied []string
		var mended atomic.Bool
		heir := f.pod(cfg)
		heir.handling("new", "stock", func(msg *message.Message) error {
			if id(msg) == "1" && !mended.Load() {
				return errHandler
			}
			mu.Lock()
			defer mu.Unlock()
			applied = append(applied, id(msg))
			return heir.effect(msg)
		}).run()

		merge := must(consumers.PlanMerge(t.Context(), f.operator, "old", "new"))
		merge.Waits = func(string) {
			testdb.Await(t, "it waits", func() bool { return strings.Contains(heir.logged(), "waits for a merge") })
			publish("3")
			merge.Waits = nil
		}
		require.NoError(t, merge.Run(t.Context()))
		testdb.Await(t, "the third waits too", func() bool { return f.Count("waiting_message")+f.Count("ledger") == 3 })
		mended.Store(true)
		f.awaitLedger(3)
		heir.stop()
		assert.Equal(t, []string{"1", "2", "3"}, applied)
	})
}

func TestAMergeUnderTrafficAppliesEachMessageOnce(t *testing.T) {
	inEachWay(t, func(t *testing.T, f *fleet) {
		// The two names share one group, as in the middle of a rolling deployment.
		cfg := middleware.Config{NewConsumers: []string{"old", "new"}, GroupSize: 4}
		old := f.pod(cfg).reading("old", "stock").run()
		f.send(30)
		f.awaitLedger(30)
		heir := f.pod(cfg).reading("new", "stock").run()

		merged := make(chan error)
		go func() { merged <- must(consumers.PlanMerge(t.Context(), f.operator, "old", "new")).Run(t.Context()) }()
		testdb.Await(t, "the merge is over", func() bool {
			f.send(1)
			select {
			case err := <-merged:
				return assert.NoError(t, err) || true
			default:
				return false
			}
		})
		// The old process gives up its share of the group by itself.
		f.awaitLedger(len(f.sent))
		testdb.Await(t, "the old handler ends", func() bool { f.send(1); return old.router.IsClosed() })
		f.awaitLedger(len(f.sent))
		heir.stop()
		f.pod(cfg).reading("new", "rewound").run().awaitDuplicates(len(f.sent))
		assert.Equal(t, testdb.Once(f.sent...), f.Ledger())
	})
}

func TestAMessageIsNotAckedIfAMergeHasPassedItsLetterBy(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testdb.New(t, testdb.SQLite), "Install")
	var merge sync.Once
	// The handler has failed, and the process freezes before it stores the letter.
	cfg := middleware.Config{MaxAttempts: 1}
	old := f.pod(cfg).handling("old", "stock", func(*message.Message) error {
		return frozenError{func() { merge.Do(func() { f.merge("old", "new") }) }}
	}).run()
	f.send(1)
	testdb.Await(t, "the old handler ends", old.router.IsClosed)

	f.pod(cfg).reading("new", "stock").run()
	f.awaitLedger(1)
}

// frozenError stops the goroutine that asks whether it is an outage, once its transaction is over.
type frozenError struct{ freeze func() }

func (frozenError) Error() string { return "no stock" }

func (e frozenError) Is(target error) bool {
	if errors.Is(target, consumers.ErrFenced) {
		e.freeze()
	}
	return false
}

func TestTheRegistrySettingsAreChecked(t *testing.T) {
	st := testdb.New(t, testdb.SQLite).Store(store.Config{})
	_, err := middleware.NewGuard(st, middleware.Config{Service: strings.Repeat("s", 256)})
	assert.ErrorContains(t, err, "Service must be 1 to 255 bytes")
	_, err = middleware.NewGuard(st, middleware.Config{NewConsumers: []string{""}})
	assert.ErrorContains(t, err, "NewConsumers must be 1 to 255 bytes")
}
