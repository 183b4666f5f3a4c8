package lease_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	wmiddleware "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire/subscription"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/lease"
)

// wirings are the ways to lease a handler that has no second step.
var wirings = map[string]func(*process, effectFunc) *process{
	"AddHandler": func(p *process, effect effectFunc) *process { return p.serve(effect, nil) },
	"Stack":      func(p *process, effect effectFunc) *process { return p.serveUnder(effect, p.guard.Stack) },
	"Middleware": func(p *process, effect effectFunc) *process { return p.serveUnder(effect, p.guard.Middleware) },
}

// closeDuring closes a router while n handlers are at their effect, which then ends unless it is cancelled.
func closeDuring(p *process, n int, serve func(effectFunc)) (bizIDs []string) {
	var entered sync.WaitGroup
	entered.Add(n)
	serve(func(msg *message.Message) ([]byte, error) {
		answer, err := p.provider.charge(msg)
		entered.Done()
		closing, cancel := subscription.UntilClosing(msg.Context())
		defer cancel()
		<-closing.Done()
		select {
		case <-msg.Context().Done():
			return nil, msg.Context().Err()
		case <-time.After(200 * time.Millisecond):
			return answer, err
		}
	})
	msgs, bizIDs := payments(n)
	p.publish(msgs...)
	entered.Wait()
	p.stop()
	return bizIDs
}

func TestAShutdownLetsEffectsFinish(t *testing.T) {
	t.Parallel()
	for name, wire := range wirings {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, func(t *testing.T, w world) {
				first := w.process(lease.Config{})
				bizIDs := closeDuring(first, 20, func(effect effectFunc) { wire(first, effect) })
				assert.Len(t, first.seen(oncemill.EventApplied), 20)

				second := wire(w.process(lease.Config{}), w.provider.charge)
				again, _ := payments(20)
				w.publish(again...)
				second.await(oncemill.EventDuplicate, 20)
				assert.ElementsMatch(t, bizIDs, w.provider.charges())
			}, testdb.Postgres)
		})
	}
}

func TestPaymentsWaitOutTheProvidersOutage(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"AddHandler", "Stack"} {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, func(t *testing.T, w world) {
				w.provider.fail(errProvider)
				p := wirings[name](w.process(lease.Config{}), w.provider.charge)
				msgs, bizIDs := payments(5)
				w.publish(msgs...)
				assert.ErrorIs(t, p.await(oncemill.EventWaiting, 5)[0].Err, errProvider)
				assert.ErrorIs(t, p.seen(oncemill.EventHandled)[0].Err, errProvider)
				assert.Regexp(t, "waits for its next try.*P0.*the provider said no", p.logged())
				assert.NotEmpty(t, p.trace("P0"))

				w.provider.fail(nil)
				p.await(oncemill.EventApplied, 5)
				w.awaitRows("waiting_message", 0)
				assert.ElementsMatch(t, bizIDs, w.provider.charges())
				assert.Empty(t, p.letters())
			})
		})
	}
}

func TestAPaymentOutOfAttemptsIsALetterThatReplays(t *testing.T) {
	eachBackend(t, func(t *testing.T, w world) {
		leases := func(state inspect.State) []inspect.State { // a trace cannot see Redis
			if w.inRedis != nil {
				return nil
			}
			return []inspect.State{state}
		}
		w.provider.fail(errLater)
		p := w.process(lease.Config{MaxAttempts: 2}).serve(w.provider.charge, nil)
		w.publish(payment("A"))
		p.await(oncemill.EventWaiting, 1)
		assert.ElementsMatch(t, append(leases(inspect.LeaseReleased), inspect.Retrying), p.trace("A"))
		p.runNow()
		p.await(oncemill.EventParked, 1)
		assert.ElementsMatch(t, append(leases(inspect.LeaseReleased), inspect.DeadLetter), p.trace("A"))
		assert.Regexp(t, "parked as a dead letter.*the provider said no", p.logged())

		w.provider.fail(nil)
		require.NoError(t, p.store.Replay(t.Context(), p.letters()[0].ID))
		w.awaitRows("dead_letter", 0)
		w.awaitRows("waiting_message", 0)
		assert.Equal(t, []string{"A"}, w.provider.charges())
		assert.Equal(t, leases(inspect.LeaseDone), p.trace("A"))
		calls := w.provider.calls()
		require.Len(t, calls, 3)
		assert.Equal(t, calls[0].Key, calls[2].Key)
	})
}

func TestMiddlewareBehindAPoisonQueueReportsItsFailures(t *testing.T) {
	eachBackend(t, func(t *testing.T, w world) {
		poisoned := gochannel.NewGoChannel(gochannel.Config{}, nil)
		defer poisoned.Close()
		letters := must(poisoned.Subscribe(t.Context(), "sms-failed"))
		poison := must(wmiddleware.PoisonQueueWithFilter(poisoned, "sms-failed", middleware.ShouldPoison))
		retry := wmiddleware.Retry{MaxRetries: 5, InitialInterval: time.Millisecond}
		p := w.process(lease.Config{})
		p.serveUnder(w.provider.charge, poison, retry.Middleware, wmiddleware.Recoverer, p.guard.Middleware)

		w.provider.fail(errProvider, "bad")
		w.publish(keyed("K", "bad"), keyed("K", "good"), keyed("K", "good"))
		letter := <-letters
		letter.Ack()
		p.await(oncemill.EventDuplicate, 1)
		assert.Equal(t, "bad", bizIDOf(letter))
		assert.Equal(t, []string{"good"}, w.provider.charges())
		assert.Len(t, p.seen(oncemill.EventHandled), 7)
		assert.ErrorIs(t, p.seen(oncemill.EventHandled)[0].Err, errProvider)
		assert.Regexp(t, "leased message failed.*bad.*the provider said no", p.logged())
		assert.Zero(t, w.Count("waiting_message")+w.Count("dead_letter"))
	}, testdb.SQLite)
}

func TestAKeyWaitsInOrderBehindAFailingEffect(t *testing.T) {
	eachBackend(t, func(t *testing.T, w world) {
		w.provider.fail(errProvider, "A1")
		first := w.process(patient).serve(w.provider.charge, nil)
		w.publish(keyed("A", "A0"), keyed("A", "A1"), keyed("A", "A2"), keyed("A", "A1"), keyed("A", "A0"), keyed("A", "A3"))
		w.awaitRows("waiting_message", 3)
		w.publish(keyed("B", "B1"))
		first.await(oncemill.EventApplied, 2)
		first.stop()
		require.Equal(t, []string{"A0", "B1"}, w.provider.charges())

		w.provider.fail(nil)
		w.publish(keyed("A", "A4"))
		w.process(patient).serve(w.provider.charge, nil).await(oncemill.EventApplied, 4)
		assert.Equal(t, []string{"A0", "B1", "A1", "A2", "A3", "A4"}, w.provider.charges())
		w.awaitRows("waiting_message", 0)
	})
}

// hanging returns an effect that ignores its context until it is let go.
func hanging(t *testing.T, effect effectFunc) (hung effectFunc, starts *atomic.Int32, letGo func()) {
	released, letGo := context.WithCancel(t.Context())
	starts = new(atomic.Int32)
	return func(msg *message.Message) ([]byte, error) {
		starts.Add(1)
		<-released.Done()
		return effect(msg)
	}, starts, letGo
}

func TestAHungEffectIsNotStartedTwice(t *testing.T) {
	eachBackend(t, func(t *testing.T, w world) {
		cfg := lease.Config{Timeout: time.Millisecond, Wait: time.Millisecond, MaxBackoff: 50 * time.Millisecond}
		effect, starts, letGo := hanging(t, w.provider.charge)
		first := w.process(cfg).serve(effect, nil)
		w.publish(payment("A"))
		first.await(oncemill.EventParked, 1)
		first.stop()
		assert.Contains(t, first.letters()[0].Error, "left running")

		second := w.process(cfg).serve(effect, nil)
		require.NoError(t, second.store.Replay(t.Context(), second.letters()[0].ID))
		assert.ErrorIs(t, second.await(oncemill.EventRetried, 1)[0].Err, lease.ErrHeld)

		letGo()
		w.awaitRows("dead_letter", 0)
		assert.EqualValues(t, 1, starts.Load())
		assert.Equal(t, []string{"A"}, w.provider.charges())
	}, testdb.SQLite, testdb.MySQL)
}

func TestAddHandlerBesideTheInstalledGuard(t *testing.T) {
	t.Parallel()
	for _, subscriber := range []string{"adapter", "foreign"} {
		t.Run(subscriber, func(t *testing.T) {
			eachDatabase(t, func(t *testing.T, w world) {
				p, publisher := w.process(lease.Config{}), w.broker.Publisher()
				other := w.broker.Subscriber("audit")
				if subscriber == "foreign" {
					bus := gochannel.NewGoChannel(gochannel.Config{}, nil)
					p.sub, other, publisher = bus, bus, bus
				}
				must(middleware.NewGuard(p.store, middleware.Config{})).Install(p.router)
				p.router.AddConsumerHandler("audit", paymentsTopic, other, func(msg *message.Message) error {
					return w.Effect(msg.Context(), "audited")
				})
				w.provider.fail(errLater)
				p.serve(w.provider.charge, p.book)
				require.NoError(t, publisher.Publish(paymentsTopic, payment("A")))
				p.await(oncemill.EventWaiting, 1)

				w.provider.fail(nil)
				p.runNow()
				p.await(oncemill.EventApplied, 2)
				require.NoError(t, publisher.Publish(paymentsTopic, payment("A")))
				p.await(oncemill.EventDuplicate, 2)
				assert.Len(t, w.provider.calls(), 2)
				assert.Equal(t, testdb.Once("audited", "receipt A"), w.Ledger())
				assert.Zero(t, w.Count("waiting_message")+w.Count("dead_letter"))
			})
		})
	}
}

func TestAMergeKeepsTheProvidersKeyAndTheAnswer(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		w.provider.fail(errLater, "refused")
		old := w.process(lease.Config{})
		old.serve(w.provider.charge, func(msg *message.Message, answer []byte) error {
			if bizIDOf(msg) == "charged" {
				return errLater
			}
			return old.book(msg, answer)
		})
		w.publish(payment("refused"))
		old.await(oncemill.EventWaiting, 1)
		w.publish(payment("charged"), payment("done"))
		old.await(oncemill.EventWaiting, 2)
		old.await(oncemill.EventApplied, 1)
		old.stop()
		require.NoError(t, must(consumers.PlanMerge(t.Context(), engine.Of(old.store), "charge", "billing")).Run(t.Context()))

		w.provider.fail(nil)
		w.MustExec("UPDATE waiting_message SET due_at = 0, retry_at = 0")
		p := w.process(lease.Config{Consumers: map[string]string{"charge": "billing"}})
		p.serve(w.provider.charge, p.book)
		w.publish(payment("done"))
		p.await(oncemill.EventApplied, 2)
		p.await(oncemill.EventDuplicate, 1)
		p.assertBooked("refused", "charged", "done")
		calls := w.provider.calls()
		require.Len(t, calls, 4)
		assert.Equal(t, calls[0].Key, calls[3].Key)
		assert.Greater(t, calls[3].Fence, calls[0].Fence)
	})
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	w := newWorld(t, testdb.New(t, testdb.SQLite))
	p := w.process(lease.Config{})
	_, err := p.guard.AddHandler(p.router, "charge", paymentsTopic, p.sub, nil, nil)
	assert.ErrorContains(t, err, "the effect is nil")

	w = w.withRedis()
	_, err = w.process(lease.Config{}).guard.AddHandler(p.router, "charge", paymentsTopic, p.sub, w.provider.charge, p.book)
	assert.ErrorContains(t, err, "needs the lease.SQL backend")

	noStore := must(lease.NewGuard(w.inRedis.Backend, lease.Config{Wait: time.Millisecond}))
	_, err = noStore.AddHandler(p.router, "charge", paymentsTopic, p.sub, w.provider.charge, nil)
	assert.ErrorContains(t, err, "set redislease.Config.Store")
	_, err = noStore.Stack(func(msg *message.Message) ([]*message.Message, error) { return nil, mustNotRun(t)(msg) })(payment("A"))
	assert.ErrorContains(t, err, "set redislease.Config.Store")
	assert.False(t, middleware.ShouldPoison(err))
	assert.Empty(t, p.router.Handlers())
}

// assertBillingPaysWithoutLeaseRights runs the handler under the name billing, as a user with no rights on the lease table.
func assertBillingPaysWithoutLeaseRights(t *testing.T, w world) {
	t.Helper()
	w.DB = w.User("SELECT ON oncemill_meta", "ALL ON dead_letter", "ALL ON waiting_message", "ALL ON process_run", "ALL ON consumer",
		"ALL ON dead_letter_part", "ALL ON oncemill_history")
	p := w.process(lease.Config{Consumers: map[string]string{"charge": "billing"}}).serve(w.provider.charge, nil)
	w.publish(payment("A"))
	testdb.Await(t, "the payment is tried", func() bool {
		return len(p.seen(oncemill.EventApplied))+len(p.seen(oncemill.EventRetried)) > 0
	})
	assert.Equal(t, []string{"A"}, w.provider.charges(), p.logged())
}

func TestLeasesInRedisNeedNoRightsOnTheLeaseTable(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		w = w.withRedis()
		old := w.process(lease.Config{}).serve(w.provider.charge, nil)
		old.stop()
		// A new name beside an earlier one makes the registry look for each one's history.
		assertBillingPaysWithoutLeaseRights(t, w)
	}, testdb.Postgres, testdb.MySQL)
}

func TestLeasesInRedisCarryOnDuringAMerge(t *testing.T) {
	eachDatabase(t, func(t *testing.T, w world) {
		w = w.withRedis()
		old := w.process(lease.Config{}).serve(w.provider.charge, nil)
		old.stop()
		require.NoError(t, must(consumers.PlanMerge(t.Context(), engine.Of(old.store), "charge", "billing")).Run(t.Context()))
		w.MustExec("UPDATE consumer SET state = 'moving' WHERE state = 'merged'")
		require.Equal(t, 1, w.Count("consumer WHERE state = 'moving'"))
		assertBillingPaysWithoutLeaseRights(t, w)
	}, testdb.Postgres, testdb.MySQL)
}
