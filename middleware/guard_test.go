package middleware_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func TestTwoHandlersEachApplyEachMessageOnce(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		r.router.AddMiddleware(r.guard.Middleware)
		feeds := map[string]*feed{"stock": newFeed(), "points": newFeed()}
		for name, f := range feeds {
			r.router.AddConsumerHandler(name, topic, f, func(msg *message.Message) error { return r.Effect(msg.Context(), name+id(msg)) })
		}
		r.start()
		a, b := order("A"), order("B")
		for _, f := range feeds {
			f.mustAck(t, a, a, b)
			f.mustAck(t, b)
		}
		require.Equal(t, testdb.Once("stockA", "stockB", "pointsA", "pointsB"), r.Ledger())
		require.Len(t, r.seen(oncemill.EventDuplicate), 4)
		require.Contains(t, r.logged(),
			`level=WARN msg="duplicate message skipped" messageId=`+a.UUID+" topic=orders consumer=stock bizType=orders bizId=A\n")
	})
}

func TestTheAckWaitsForTheCommit(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		f := newFeed()
		r.router.AddConsumerHandler("deduct", topic, f, func(msg *message.Message) error {
			check(r.effect(msg))
			switch string(msg.Payload) {
			case "ack":
				msg.Ack()
				return errHandler
			case "nack":
				msg.Nack()
			case "panic":
				panic("boom")
			}
			return nil
		}).AddMiddleware(r.guard.Middleware)
		r.start()
		msg := order("A")
		for _, fault := range []string{"ack", "nack", "panic"} {
			msg.Payload = []byte(fault)
			require.False(t, <-f.send(msg), fault)
			require.Empty(t, r.Ledger(), fault)
		}
		f.mustAck(t, order("A"))
		require.Equal(t, testdb.Once("A"), r.Ledger())
	})
}

func TestThreeWorkersOnOneIDWhenTheFirstRollsBack(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		f, first, entered, release := newFeed(), firstTime(), make(chan struct{}), make(chan struct{})
		r.router.AddConsumerHandler("deduct", topic, f, func(msg *message.Message) error {
			if err := r.effect(msg); err != nil || !first("") {
				return err
			}
			close(entered)
			<-release
			return errHandler
		}).AddMiddleware(r.guard.Middleware)
		r.start()
		one := f.send(order("A"))
		<-entered
		two, three := f.send(order("A")), f.send(order("A"))
		r.AwaitWaiters(2)
		close(release)
		require.Equal(t, []bool{false, true, true}, []bool{<-one, <-two, <-three})
		require.Equal(t, testdb.Once("A"), r.Ledger())
	})
}

func TestReturnedMessagesSurviveFailingPublishes(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		f, first := newFeed(), firstTime()
		direct := publisherFunc(func(string, *message.Message) error { return errors.New("the router must publish nothing") })
		r.router.AddHandler("deduct", topic, f, "receipts", direct, func(msg *message.Message) ([]*message.Message, error) {
			outputs := []*message.Message{message.NewMessage("", []byte(id(msg)))}
			if err := r.effect(msg); err != nil || (strings.HasSuffix(id(msg), "7") && first(id(msg))) {
				return outputs, errors.Join(err, errHandler)
			}
			return outputs, nil
		}).AddMiddleware(r.guard.Stack)
		r.start()

		var mu sync.Mutex
		random, outputs := rand.New(rand.NewPCG(1, 2)), map[string]string{}
		r.relayTo(func(topic string, msg *message.Message) error {
			mu.Lock()
			defer mu.Unlock()
			if topic != "receipts" || random.IntN(10) == 0 {
				return errors.New("the publish failed")
			}
			outputs[id(msg)] = string(msg.Payload)
			return nil
		})
		msgs, want := orders(200)
		f.mustAck(t, append(msgs, msgs[:50]...)...)
		testdb.Await(t, "the outbox is empty", func() bool { return r.Count("outbox_message") == 0 })

		require.Equal(t, want, r.Ledger())
		mu.Lock()
		defer mu.Unlock()
		causes := map[string]int{}
		for _, input := range outputs {
			causes[input]++
		}
		require.Equal(t, want, causes)
	})
}

func TestReturningAMessageWithNoOutboxCommitsNothing(t *testing.T) {
	db := testdb.New(t, testdb.SQLite)
	guard := must(middleware.NewGuard(db.Store(store.Config{}), middleware.Config{Consumers: map[string]string{"": "deduct"}}))
	_, err := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		return []*message.Message{order("B")}, db.Effect(msg.Context(), "A")
	})(order("A"))
	require.ErrorContains(t, err, "Config.Outbox")
	require.Empty(t, db.Ledger())
	require.Zero(t, db.Count("idempotent_record"))
}

func TestTwoDelayedTasksOfOneOrderEachRunOnce(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		f := r.serve(func(msg *message.Message) error { return r.Effect(msg.Context(), string(msg.Payload)) })
		tx := must(db.Begin())
		for _, minutes := range []int{30, 60} {
			msg := order("A")
			msg.Payload = []byte(strconv.Itoa(minutes))
			delay.Message(msg, delay.For(time.Duration(minutes)*time.Minute))
			require.NoError(t, r.box.Publisher(tx).Publish(topic, msg))
		}
		require.NoError(t, tx.Commit())
		require.Equal(t, outbox.Stats{Delayed: 2}, must(r.box.Stats(t.Context())))

		r.MustExec("UPDATE outbox_message SET due_at = created_at") // the hour passes
		sent := r.relayed(2)
		one, two := <-sent, <-sent
		f.mustAck(t, one, two, one, two)
		require.Equal(t, testdb.Once("30", "60"), r.Ledger())
	})
}

func TestAnotherPayloadUnderAnAppliedKey(t *testing.T) {
	for _, park := range []bool{false, true} {
		r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{ParkMismatches: park})
		f := r.serve(r.effect)
		for _, payload := range []string{"one", "two", "two", "three"} {
			msg := order("A")
			msg.Payload = []byte(payload)
			f.mustAck(t, msg)
		}
		require.Equal(t, testdb.Once("A"), r.Ledger())
		require.Len(t, r.seen(oncemill.EventMismatch), 3)
		require.Contains(t, r.logged(), `level=WARN msg="duplicate message has another payload`)
		require.Len(t, r.deadLetters(), 2)
	}
}

func TestItComposesWithWatermillsOwnMiddleware(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		r := newRig(t, db, middleware.Config{})
		poisoned := make(chan string, 4)
		poison := must(stock.PoisonQueueWithFilter(
			publisherFunc(func(_ string, msg *message.Message) error { poisoned <- id(msg); return nil }), "poison", middleware.ShouldPoison))
		retry := stock.Retry{MaxRetries: 2, InitialInterval: time.Millisecond, ResetContextOnRetry: true}
		retry.ShouldRetry = func(p stock.RetryParams) bool { return !oncemill.IsPermanent(p.Err) }
		r.router.AddMiddleware(poison, retry.Middleware, stock.Recoverer, stock.Timeout(2*time.Second), r.guard.Middleware)
		f, first := newFeed(), firstTime()
		r.router.AddConsumerHandler("deduct", topic, f, func(msg *message.Message) error {
			if err := r.effect(msg); err != nil {
				return err
			}
			switch id := id(msg); {
			case id == "commits":
				return testdb.EndTx(msg.Context(), true)
			case id == "outage":
				return oncemill.ErrUnavailable
			case id == "poison", id == "fails" && first(id):
				return errHandler
			case id == "panics" && first(id):
				panic("boom")
			case id == "slow" && first(id):
				<-msg.Context().Done()
			}
			return nil
		})
		r.start()
		for _, bizID := range []string{"fails", "panics", "slow", "poison"} {
			f.mustAck(t, order(bizID))
		}
		require.False(t, <-f.send(order("outage")))
		require.Equal(t, testdb.Once("fails", "panics", "slow"), r.Ledger())
		require.Len(t, poisoned, 1)
		require.Equal(t, "poison", <-poisoned)
		f.mustAck(t, order("commits"))
		require.Len(t, poisoned, 1, "half-done work was acked as a duplicate")
	})
}

func TestAPinnedNameOutlastsARename(t *testing.T) {
	db := testdb.New(t, testdb.SQLite)
	before := newRig(t, db, middleware.Config{})
	before.serve(before.effect).mustAck(t, order("A"))

	r := newRig(t, db, middleware.Config{Consumers: map[string]string{"renamed": "deduct"}})
	renamed, clashing := newFeed(), newFeed()
	r.router.AddMiddleware(r.guard.Middleware)
	r.router.AddConsumerHandler("renamed", topic, renamed, r.effect)
	r.router.AddConsumerHandler("deduct", topic, clashing, r.effect)
	r.start()
	renamed.mustAck(t, order("A"), order("B"))
	require.False(t, <-clashing.send(order("C")), "two handlers share a consumer name")
	require.Equal(t, testdb.Once("A", "B"), r.Ledger())
}

func TestAGuardInsideAGuardIsRefused(t *testing.T) {
	db := testdb.New(t, testdb.SQLite)
	guard := must(middleware.NewGuard(db.Store(store.Config{}), middleware.Config{Consumers: map[string]string{"": "deduct"}}))
	var runs atomic.Int32
	_, err := guard.Middleware(guard.Middleware(func(*message.Message) ([]*message.Message, error) {
		runs.Add(1)
		return nil, nil
	}))(order("A"))
	require.ErrorContains(t, err, "one guard per handler")
	require.False(t, middleware.ShouldPoison(err))
	require.Zero(t, runs.Load())
}

func TestBadConfigNamesItsCause(t *testing.T) {
	st := testdb.New(t, testdb.SQLite).Store(store.Config{})
	for cause, cfg := range map[string]middleware.Config{
		"Timeout":          {Timeout: -1},
		"the limit is":     {GroupSize: 1025},
		"MinBackoff":       {MinBackoff: 2, MaxBackoff: 1},
		`Consumers["a"]`:   {Consumers: map[string]string{"a": ""}},
		`"a" and "b" both`: {Consumers: map[string]string{"a": "c", "b": "c"}},
	} {
		_, err := middleware.NewGuard(st, cfg)
		require.ErrorContains(t, err, cause)
	}
	require.False(t, middleware.ShouldPoison(context.Canceled))
}
