package reconcile_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/testkit/pipeline"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/middleware/lease/redislease"
	"github.com/oncemill/oncemill/reconcile"
	"github.com/oncemill/oncemill/store"
)

// lossy confirms the messages of one bizId without passing them on, as a broker does that then loses its data.
type lossy struct {
	message.Publisher
	loses atomic.Bool
}

func (l *lossy) Publish(topic string, msgs ...*message.Message) error {
	return l.Publisher.Publish(topic, slices.DeleteFunc(slices.Clone(msgs), func(msg *message.Message) bool {
		return l.loses.Load() && msg.Metadata[oncemill.MetadataBizID] == "lost"
	})...)
}

func redisGuard(t *testing.T, st *store.Store) *lease.Guard {
	options, err := redis.ParseURL(testenv.URL(t, testenv.Redis))
	require.NoError(t, err)
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	backend, err := redislease.New(client, redislease.Config{Prefix: testenv.Name("reconcile"), Store: st})
	require.NoError(t, err)
	guard, err := lease.NewGuard(backend, lease.Config{Retention: time.Minute})
	require.NoError(t, err)
	return guard
}

func TestWhatABrokerLosesIsFoundAndAppliedOnce(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		p, ctx := pipeline.New(t, db, "memory://", memory.Driver(), nil), t.Context()
		const topic = "orders"
		handle := func(msg *message.Message) error {
			return db.Effect(msg.Context(), msg.Metadata[oncemill.MetadataBizID])
		}
		ignore := func(*message.Message) error { return nil }
		subscriber := func(group string) message.Subscriber {
			require.NoError(t, p.Broker.Declare(ctx, topic, group))
			return p.Broker.Subscriber(group)
		}
		guard := p.Guard(middleware.Config{ID: middleware.DefaultID(), NewConsumers: []string{"late"}})
		guard.AddHandler(p.Router, "stock", topic, subscriber("stock"), handle)
		guard.AddHandler(p.Router, "retyped", topic, subscriber("retyped"), ignore).AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				msg.Metadata[oncemill.MetadataBizType] = "other"
				return h(msg)
			}
		})
		p.Guard(middleware.Config{ID: middleware.FromOffset()}).AddHandler(p.Router, "offsets", topic, subscriber("offsets"), ignore)
		leases, err := lease.NewGuard(lease.SQL(p.Store), lease.Config{})
		require.NoError(t, err)
		_, err = leases.AddHandler(p.Router, "sms", topic, subscriber("sms"), func(*message.Message) ([]byte, error) { return nil, nil }, nil)
		require.NoError(t, err)
		_, err = redisGuard(t, p.Store).AddHandler(p.Router, "texts", topic, subscriber("texts"), func(*message.Message) ([]byte, error) { return nil, nil }, nil)
		require.NoError(t, err)
		broker := &lossy{Publisher: p.Broker.Publisher()}
		broker.loses.Store(true)
		p.Start(broker)
		<-p.Router.Running()
		p.Produce(topic, pipeline.Order(ctx, "first", "{}"), pipeline.Order(ctx, "lost", "{}"))
		testdb.Await(t, "all have the first", func() bool {
			return db.Count("outbox_sent") == 2 && db.Count("idempotent_record") == 3 && db.Count("effect_lease WHERE done = 1") == 1
		})
		require.NoError(t, p.Broker.DeclareFrom(ctx, topic, "late", adapters.FromNow()))
		guard.AddHandler(p.Router, "late", topic, p.Broker.Subscriber("late"), ignore)
		require.NoError(t, p.Router.RunHandlers(ctx))

		var lost []reconcile.Message
		cfg := reconcile.Config{Topic: topic, Grace: time.Nanosecond, OnMissing: func(m reconcile.Message) error { lost = append(lost, m); return nil }}
		report, err := reconcile.Run(ctx, p.Store, cfg)
		require.NoError(t, err)
		require.Len(t, report.Consumers, 6)
		assert.Equal(t, reconcile.Consumer{Name: "late", BeforeStart: 2}, report.Consumers[0])
		assert.Contains(t, report.Consumers[1].Unreconcilable, "extractor")
		assert.Contains(t, report.Consumers[2].Unreconcilable, "middleware")
		assert.Equal(t, []reconcile.Consumer{{Name: "sms", Applied: 1, Missing: 1}, {Name: "stock", Applied: 1, Missing: 1}}, report.Consumers[3:5])
		assert.Contains(t, report.Consumers[5].Unreconcilable, "Redis")
		require.Len(t, lost, 1)
		assert.Equal(t, oncemill.Key{BizType: topic, BizID: "lost"}, lost[0].Key)

		broker.loses.Store(false)
		watching, stop := context.WithCancel(ctx)
		ended := make(chan error, 1)
		go func() {
			ended <- reconcile.Watch(watching, p.Store, reconcile.Config{Grace: time.Nanosecond, Interval: time.Second, Resend: true})
		}()
		testdb.Await(t, "the job has healed it, and cleared its finding", func() bool {
			return db.Count("outbox_reconciliation WHERE applied = 2 AND missing = 0") >= 2 && db.Count("outbox_reconciliation WHERE missing > 0") == 0
		})
		stop()
		require.NoError(t, <-ended)
		assert.Equal(t, testdb.Once("first", "lost"), db.Ledger())
	}, testdb.SQLite, testdb.Postgres)
}

func TestABadConfigIsRefused(t *testing.T) {
	t.Parallel()
	st := testdb.New(t, testdb.SQLite).Store(store.Config{})
	for want, cfg := range map[string]reconcile.Config{
		"the topic must be":  {},
		"none is registered": {Topic: "orders"},
		"a store is nil":     {Topic: "orders", Stores: []*store.Store{nil}},
		"negative":           {Topic: "orders", Grace: -1},
		"shorter than Since": {Topic: "orders", Since: time.Minute},
	} {
		_, err := reconcile.Run(t.Context(), st, cfg)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, reconcile.Watch(t.Context(), st, reconcile.Config{Interval: time.Millisecond}), "at least 1s")
	assert.Error(t, reconcile.Watch(t.Context(), nil, reconcile.Config{}))
}
