package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/pipeline"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/telemetry/metrics"
)

// faultyCache fails every call while it is down.
type faultyCache struct {
	middleware.Cache
	down     atomic.Bool
	failures atomic.Int64
}

func (c *faultyCache) Get(ctx context.Context, key string) ([]byte, error) {
	if c.down.Load() {
		c.failures.Add(1)
		return nil, errors.New("the cache is down")
	}
	return c.Cache.Get(ctx, key)
}

type refusing struct{ message.Publisher }

func (p refusing) Publish(topic string, msgs ...*message.Message) error {
	if topic == "refused" {
		return oncemill.Permanent(errors.New("no such topic"))
	}
	return p.Publisher.Publish(topic, msgs...)
}

func TestMetricsMatchTheLedger(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		const consumer, label = "stock\xff\n", `stock\xff\n`
		m, reg := newMetrics(t, metrics.Config{QueryTimeout: time.Minute})
		p := pipeline.New(t, db, "memory://", memory.Driver(), m.Observe)
		require.NoError(t, m.Watch(p.Store))
		require.NoError(t, m.WatchBroker(p.Broker))
		lru, err := middleware.NewMemoryCache(100)
		require.NoError(t, err)
		cache := &faultyCache{Cache: lru}
		topic, sub := p.Topic()
		var runs atomic.Int64
		p.Router.AddMiddleware(p.Guard(middleware.Config{Cache: cache, GroupSize: 8}).Stack)
		p.Router.AddConsumerHandler(consumer, topic, sub, func(msg *message.Message) error {
			runs.Add(1)
			if string(msg.Payload) == "poison" {
				return errors.New("no such sku")
			}
			return db.Effect(msg.Context(), msg.Metadata.Get(oncemill.MetadataBizID))
		})
		var sent float64
		produce := func(from, to int, payload string) {
			var msgs []*message.Message
			for i := from; i < to; i++ {
				msgs = append(msgs, pipeline.Order(t.Context(), fmt.Sprint("order-id-", i), payload))
			}
			p.Produce(topic, msgs...)
			sent += float64(len(msgs))
		}
		drain := func() {
			testdb.Await(t, "every message has an outcome", func() bool {
				s := scrape(t, reg)
				ended := 0.0
				for _, outcome := range []string{"applied", "duplicate", "cached_duplicate", "parked"} { // a mismatch ends as parked
					ended += s.sum("oncemill_messages_total", outcome)
				}
				return ended == sent &&
					s.sum("oncemill_outbox_messages", "pending") == 0 && s.sum("oncemill_outbox_publishes_total", "parked") == 1
			})
		}

		produce(0, 20, "tea")
		later := pipeline.Order(t.Context(), "order-id-later", "tea")
		later.Metadata.Set(oncemill.MetadataExecuteTime, strconv.FormatInt(time.Now().Add(time.Hour).UnixMilli(), 10))
		p.Produce(topic, later)
		p.Produce("refused", pipeline.Order(t.Context(), "order-id-refused", "tea"))
		testdb.Await(t, "the lag shows", func() bool { return scrape(t, reg).sum("oncemill_outbox_oldest_due_age_seconds") > 0 })
		assert.EqualValues(t, 21, scrape(t, reg).sum("oncemill_outbox_messages", "pending"), "no relay runs yet")

		p.Start(refusing{p.Broker.Publisher()})
		drain()
		produce(0, 5, "tea")
		produce(5, 7, "coffee")
		produce(20, 23, "poison")
		drain()
		cache.down.Store(true)
		produce(10, 14, "tea")
		drain()
		applied := db.Count("ledger")
		require.Equal(t, 20, applied)
		require.Len(t, db.Ledger(), applied)
		require.Equal(t, 5, db.Count("dead_letter"))
		testdb.Await(t, "the records are pruned, but for the two that have a dead letter", func() bool {
			_, err := p.Store.Prune(t.Context(), store.Retention{Age: time.Second})
			require.NoError(t, err)
			return db.Count("idempotent_record") == 2
		})

		s := scrape(t, reg)
		for outcome, want := range map[string]int{"applied": applied, "cached_duplicate": 5, "mismatch": 2, "duplicate": 4, "retried": 3, "parked": 5} {
			assert.EqualValues(t, want, s.sum("oncemill_messages_total", label, outcome), outcome)
		}
		assert.EqualValues(t, applied, s.sum("oncemill_commit_group_size_sum", label))
		assert.EqualValues(t, applied-2, s.sum("oncemill_pruned_records_total"))
		assert.EqualValues(t, runs.Load(), s.sum("oncemill_handler_duration_seconds_count", label))
		assert.GreaterOrEqual(t, s.sum("oncemill_handler_duration_seconds_count", "error"), 6.0)
		assert.Positive(t, s.sum("oncemill_commit_duration_seconds_sum", label))
		assert.EqualValues(t, cache.failures.Load(), s.sum("oncemill_cache_errors_total", label))
		assert.EqualValues(t, 5, s.sum("oncemill_dead_letters", label))
		assert.Less(t, s.sum("oncemill_dead_letters_newest_age_seconds", label), 900.0)
		assert.Equal(t, sent+2, s.sum("oncemill_outbox_enqueued_total"))
		assert.Equal(t, sent, s.sum("oncemill_outbox_publishes_total", topic, "published"))
		assert.Equal(t, sent, s.sum("oncemill_outbox_publish_duration_seconds_count", topic))
		assert.EqualValues(t, 1, s.sum("oncemill_outbox_publishes_total", "refused", "failed"))
		assert.EqualValues(t, 1, s.sum("oncemill_outbox_messages", "delayed"))
		assert.EqualValues(t, 1, s.sum("oncemill_outbox_messages", "parked"))
		assert.NotContains(t, exposition(t, reg), "order-id-", "no id is a label")

		// These gauges have a series only while a consumer has rows.
		other := seed.New(t, db, store.Config{})
		other.Consumer("mail", tables.ConsumerActive)
		other.Leased(seed.Message{Consumer: "mail", BizID: "A"}, time.Hour)
		other.Waiting(seed.Message{Consumer: "mail", BizID: "A"}, tables.Retry{Pause: time.Hour})
		other.Reconciled(tables.Reconciliation{Topic: "orders", Consumer: "mail", CheckedAt: time.Now().Add(-time.Hour), Missing: 7})
		other.Reconciled(tables.Reconciliation{Topic: "orders", Consumer: "audit", CheckedAt: time.Now(), Keying: tables.KeyedInRedis})
		s = scrape(t, reg)
		assert.EqualValues(t, 7, s.sum("oncemill_reconcile_missing_messages", "mail"))
		assert.InDelta(t, 3600, s.sum("oncemill_reconcile_age_seconds", "mail"), 600)
		assert.EqualValues(t, 1, s.sum("oncemill_reconcile_impossible"))
		assert.NotContains(t, exposition(t, reg), `oncemill_reconcile_missing_messages{consumer="audit"`)
		for _, path := range []string{dashboardPath, alertsPath} {
			assert.Empty(t, s.unexported(read(t, path)), path)
		}
		assert.Len(t, s.unexported(`oncemill_nothing + oncemill_messages_total{outcome=~"applied|lost"} + oncemill_store_up{topic="$topic"}`), 3)
		for name := range s {
			assert.Contains(t, read(t, "../../docs/telemetry.md"), histogramSuffix.ReplaceAllString(name, ""))
		}
	})
}
