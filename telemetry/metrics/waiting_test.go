package metrics_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/telemetry/metrics"
)

func TestWaitingGauges(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		m, reg := newMetrics(t, metrics.Config{MaxLabelValues: 1, QueryTimeout: time.Minute})
		st := seed.New(t, db, store.Config{})
		require.NoError(t, m.Watch(st.Store))
		for _, consumer := range []string{"a", "b", "c"} {
			st.Waiting(seed.Message{Consumer: consumer, BizID: "due"}, tables.Retry{Pause: -time.Hour})
			st.Waiting(seed.Message{Consumer: consumer, BizID: "behind"}, tables.Retry{Behind: true})
			st.Holding(st.Dead(seed.Message{Consumer: consumer, BizID: "dead"}))
			st.Leased(seed.Message{Consumer: consumer, BizID: "paid"}, time.Hour)
			st.Consumer(consumer, map[bool]tables.ConsumerState{true: tables.ConsumerPaused, false: tables.ConsumerActive}[consumer == "b"])
		}
		st.Backdate("waiting_message", "due", time.Now().Add(-2*time.Hour))

		s := scrape(t, reg)
		for name, want := range map[string][2]float64{
			"oncemill_waiting_messages": {2, 4}, "oncemill_waiting_behind_messages": {1, 2}, "oncemill_held_keys": {1, 2},
			"oncemill_leases_held": {1, 2}, "oncemill_consumer_paused": {0, 1},
		} {
			assert.Equal(t, want, [2]float64{s.sum(name, "a"), s.sum(name, "(other)")}, name)
		}
		assert.InDelta(t, 7200, s.sum("oncemill_waiting_oldest_age_seconds", "(other)"), 600)
		assert.InDelta(t, 3600, s.sum("oncemill_waiting_overdue_seconds", "(other)"), 600)
	})
}

func TestTheOutboxIsWatchedWithoutRightsOnTheNewerTables(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.Store(store.Config{})
		m, reg := newMetrics(t, metrics.Config{QueryTimeout: time.Minute})
		require.NoError(t, m.Watch(db.User("SELECT ON oncemill_meta", "SELECT ON outbox_message", "SELECT ON dead_letter").Store(store.Config{})))
		assert.EqualValues(t, 1, scrape(t, reg).sum("oncemill_store_up"))
	}, testdb.Postgres, testdb.MySQL)
}

func TestBreakersThatShareALabelAreCounted(t *testing.T) {
	m, reg := newMetrics(t, metrics.Config{MaxLabelValues: 1})
	observe := func(kind oncemill.EventKind, consumers ...string) {
		for _, name := range consumers {
			m.Observe(t.Context(), oncemill.Event{Kind: kind, Key: oncemill.Key{Consumer: name}})
		}
	}
	observe(oncemill.EventSlowed, "a", "b", "c")
	observe(oncemill.EventResumed, "a", "b")
	observe(oncemill.EventWaiting, "a")
	s := scrape(t, reg)
	assert.Zero(t, s.sum("oncemill_breaker_open", "a"))
	assert.EqualValues(t, 1, s.sum("oncemill_breaker_open", "(other)"))
	assert.EqualValues(t, 3, s.sum("oncemill_breaker_opened_total"))
	assert.EqualValues(t, 1, s.sum("oncemill_messages_total", "a", "waiting"))
}
