package middleware_test

// These tests are about one handler that reads from several brokers.

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	sqlbroker "github.com/oncemill/oncemill/adapters/sql"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/lease"
)

func openBroker(t *testing.T, cfg adapters.Config) *adapters.Broker {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	broker, err := adapters.Open(t.Context(), cfg, memory.Driver(), kafka.Driver(), rabbitmq.Driver(), rocketmq.Driver(), sqlbroker.Driver())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	return broker
}

func inMemory(t *testing.T) *adapters.Broker {
	t.Helper()
	return openBroker(t, adapters.Config{URL: "memory://"})
}

func fanIn(group string, brokers ...*adapters.Broker) message.Subscriber {
	subs := make([]message.Subscriber, len(brokers))
	for i, broker := range brokers {
		subs[i] = broker.Subscriber(group)
	}
	return adapters.FanIn(subs...)
}

func (r *rig) read(topic string, sub message.Subscriber, h message.NoPublishHandlerFunc) {
	r.guard.Install(r.router)
	r.router.AddConsumerHandler("deduct", topic, sub, h)
	r.start()
}

// Each process owns the key on one of the brokers.
func TestAKeyThatWaitsInOneProcessHoldsItsNextMessageFromAnotherBroker(t *testing.T) {
	t.Parallel()
	db, bad := testdb.New(t, testdb.Postgres), failing("K1")
	old, next := newShop(t, db, middleware.Config{}), newShop(t, db, middleware.Config{})
	for _, s := range []shop{old, next} {
		s.read(topic, fanIn("stock", s.broker, inMemory(t)), bad.handler(s.rig, errSoon))
	}
	next.publish(keyed("other", "first")) // which has this process find that nothing waits
	next.awaitEvents(oncemill.EventApplied, 1)

	old.publish(keyed("K", "K1"))
	old.awaitEvents(oncemill.EventWaiting, 1)
	next.publish(keyed("K", "K2"))
	testdb.Await(t, "K2 is dealt with", func() bool { return len(next.seen(oncemill.EventWaiting))+len(next.applied()) == 2 })
	require.Equal(t, testdb.Once("first"), db.Ledger(), "K2 must wait for K1")

	next.publish(keyed("K", "K1")) // a copy of a message that waits
	bad.heal()
	testdb.Await(t, "both are applied", func() bool { return len(db.Ledger()) == 3 })
	old.awaitWaiting(0)
	assert.Equal(t, testdb.Once("first", "K1", "K2"), db.Ledger())
	assert.Empty(t, old.deadLetters())
}

func TestCopiesFromEveryBrokerAreDuplicates(t *testing.T) {
	t.Parallel()
	topic, group := testenv.Name("orders"), testenv.Name("stock")
	plain, typed := keyed("K", "plain"), keyed("K", "typed")
	typed.Payload = []byte("{\"b\": 1.0,  \"a\": \"\\u00e9\"}")
	for _, name := range []string{wire.MetadataRocketMQTag, wire.MetadataAMQPRoutingKey, wire.MetadataAMQPType, "__TypeId__", "type", "ce_type"} {
		typed.Metadata.Set(name, "PAID in "+name)
	}
	var brokers []*adapters.Broker
	for _, url := range []string{
		testenv.URL(t, testenv.Kafka), testenv.URL(t, testenv.RabbitMQ), testenv.URL(t, testenv.RocketMQ), testdb.URL(t, testdb.MySQL),
	} {
		broker := openBroker(t, adapters.Config{URL: url})
		require.NoError(t, broker.Declare(t.Context(), topic, group))
		require.NoError(t, broker.Publisher().Publish(topic, plain, typed))
		brokers = append(brokers, broker)
	}

	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	r.read(topic, fanIn(group, brokers...), r.effect)
	testdb.Await(t, "all the copies", func() bool { return len(r.seen(oncemill.EventDuplicate))+len(r.deadLetters()) >= 6 })
	assert.Empty(t, r.deadLetters())
	assert.Equal(t, testdb.Once("plain", "typed"), r.Ledger())
	// So it does not matter which broker's copy came first.
	for _, e := range append(r.seen(oncemill.EventApplied), r.seen(oncemill.EventDuplicate)...) {
		sent := map[string]*message.Message{"plain": plain, "typed": typed}[e.Key.BizID]
		assert.Equal(t, identity.ContentOf(sent, e.Key).Fingerprint, identity.ContentOf(e.Message, e.Key).Fingerprint)
	}
}

func TestAnEventTypeMayTravelInAnotherPlaceOnAnotherBroker(t *testing.T) {
	t.Parallel()
	r := newRig(t, testdb.New(t, testdb.SQLite), middleware.Config{})
	f, places := r.serve(r.effect), []string{wire.MetadataRocketMQTag, wire.MetadataAMQPRoutingKey, wire.MetadataAMQPType, "eventType"}
	for _, first := range places {
		for _, second := range places {
			key := []string{"bizId", first + second, "__TypeId__", "Order"}
			assert.Equal(t, oncemill.EventApplied, r.verdict(f, sending("{}", append(key, first, "PAID")...)).Kind)
			assert.Equal(t, oncemill.EventDuplicate, r.verdict(f, sending("{}", append(key, second, "PAID")...)).Kind, key)
			assert.NotEqual(t, oncemill.EventDuplicate, r.verdict(f, sending("{}", append(key, second, "REFUNDED")...)).Kind, key)
		}
	}
}

func TestEveryWiringRetriesAndReplaysThroughAFanIn(t *testing.T) {
	t.Parallel()
	for name, add := range map[string]func(*rig, message.Subscriber, message.NoPublishHandlerFunc){
		"install": func(r *rig, sub message.Subscriber, h message.NoPublishHandlerFunc) { r.read(topic, sub, h) },
		"stack": func(r *rig, sub message.Subscriber, h message.NoPublishHandlerFunc) {
			r.router.AddConsumerHandler("deduct", topic, sub, h).AddMiddleware(r.guard.Stack)
			r.start()
		},
		"batch": func(r *rig, sub message.Subscriber, h message.NoPublishHandlerFunc) {
			r.guard.AddBatchHandler(r.router, "deduct", topic, sub, func(_ context.Context, msgs []*message.Message) error {
				for _, msg := range msgs {
					if err := h(msg); err != nil {
						return err
					}
				}
				return nil
			})
			r.start()
		},
		"lease": func(r *rig, sub message.Subscriber, h message.NoPublishHandlerFunc) {
			must(must(lease.NewGuard(lease.SQL(r.store), lease.Config{})).AddHandler(r.router, "deduct", topic, sub,
				func(*message.Message) ([]byte, error) { return nil, nil }, func(msg *message.Message, _ []byte) error { return h(msg) }))
			r.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, foreign := newShop(t, testdb.New(t, testdb.SQLite), middleware.Config{}), gochannel.NewGoChannel(gochannel.Config{}, nil)
			slow, broken := failing("K1"), failing("dead")
			add(s.rig, adapters.FanIn(foreign, s.broker.Subscriber("stock")), func(msg *message.Message) error {
				if id(msg) == "dead" {
					return broken.handler(s.rig, oncemill.Permanent(errHandler))(msg)
				}
				return slow.handler(s.rig, errSoon)(msg)
			})
			s.publish(keyed("K", "K1"), order("dead"))
			s.awaitWaiting(1)
			require.NoError(t, foreign.Publish(topic, keyed("K", "K2")))
			s.awaitWaiting(2)
			testdb.Await(t, "the letter", func() bool { return len(s.deadLetters()) == 1 })
			assert.Equal(t, 1, s.Count("consumer WHERE group_name = ?", []byte("stock")))

			slow.heal()
			broken.heal()
			require.NoError(t, s.store.Replay(t.Context(), s.deadLetters()[0].ID))
			testdb.Await(t, "all are applied", func() bool { return len(s.Ledger()) == 3 })
			assert.Equal(t, testdb.Once("K1", "K2", "dead"), s.Ledger())
		})
	}
}

func TestABrokerThatIsDownAtTheStartHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	topic, url := testenv.Name("orders"), testenv.URL(t, testenv.RabbitMQ)
	direct := openBroker(t, adapters.Config{URL: url})
	require.NoError(t, direct.Declare(t.Context(), topic, "stock"))
	require.NoError(t, direct.Publisher().Publish(topic, order("late")))
	proxy, proxied := testenv.Proxy(t, url)
	proxy.Cut()

	s, first := newShop(t, testdb.New(t, testdb.SQLite), middleware.Config{}), firstTime()
	s.read(topic, fanIn("stock", openBroker(t, adapters.Config{URL: proxied, ConnectLater: true}), s.broker), func(msg *message.Message) error {
		if first("") {
			return errSoon // the way back in must not need the first broker
		}
		return s.effect(msg)
	})
	require.NoError(t, s.broker.Publisher().Publish(topic, order("early")))
	s.awaitEvents(oncemill.EventApplied, 1)
	proxy.Restore()
	s.awaitEvents(oncemill.EventApplied, 2)
	assert.Equal(t, []string{"early", "late"}, s.applied())
}

func TestAPauseHoldsEveryBrokerOfAFanInAndAShutdownLetsHandlersFinish(t *testing.T) {
	t.Parallel()
	s, second := newShop(t, testdb.New(t, testdb.Postgres), middleware.Config{}), inMemory(t)
	var began sync.WaitGroup
	began.Add(2)
	finish, sub := make(chan struct{}), fanIn("stock", s.broker, second)
	s.read(topic, sub, func(msg *message.Message) error {
		assert.Contains(t, s.logged(), "consumer has resumed")
		began.Done()
		<-finish
		return s.effect(msg)
	})
	s.MustExec("UPDATE consumer SET state = 'paused'")
	testdb.Await(t, "the pause", func() bool { return len(s.logged()) > 0 })
	s.publish(order("A"))
	require.NoError(t, second.Publisher().Publish(topic, order("B")))
	s.MustExec("UPDATE consumer SET state = 'active'")

	began.Wait()
	time.AfterFunc(100*time.Millisecond, func() { close(finish) })
	require.NoError(t, sub.Close())
	assert.Equal(t, testdb.Once("A", "B"), s.Ledger())
}
