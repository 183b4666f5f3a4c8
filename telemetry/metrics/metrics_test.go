package metrics_test

import (
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/telemetry/metrics"
)

func TestAnyBytesGetSeriesOfTheirOwn(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		name := rapid.OneOf(
			rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 255), func(b []byte) string { return string(b) }),
			rapid.SampledFrom([]string{"\xff", "\xfe", `\xff`, "\uFFFD", "\n", `\n`, `"`}),
		)
		names := rapid.SliceOfNDistinct(name, 1, 5, rapid.ID).Draw(rt, "names")
		m, reg := newMetrics(t, metrics.Config{})
		for _, name := range names {
			m.Observe(t.Context(), oncemill.Event{Kind: oncemill.EventEnqueue, Topic: name})
		}
		var decoded []string
		for _, series := range scrape(t, reg)["oncemill_outbox_enqueued_total"] {
			name, err := strconv.Unquote(`"` + series.labels["topic"] + `"`)
			require.NoError(rt, err)
			decoded = append(decoded, name)
		}
		require.ElementsMatch(rt, names, decoded)
	})
}

func TestNamesPastTheLimitShareOneSeries(t *testing.T) {
	m, reg := newMetrics(t, metrics.Config{MaxLabelValues: 2, QueryTimeout: time.Minute})
	st := testdb.New(t, testdb.SQLite).Store(store.Config{Observer: m.Observe})
	require.NoError(t, m.Watch(st))
	var wg sync.WaitGroup
	for i := range 6 {
		guard, err := middleware.NewGuard(st, middleware.Config{Consumers: map[string]string{"": strconv.Itoa(i)}})
		require.NoError(t, err)
		wg.Go(func() {
			_, err := guard.Stack(func(*message.Message) ([]*message.Message, error) {
				return nil, oncemill.Permanent(errors.New("bad order"))
			})(message.NewMessage("A-1", nil))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	s := scrape(t, reg)
	for _, name := range []string{"oncemill_messages_total", "oncemill_dead_letters"} {
		assert.EqualValues(t, 6, s.sum(name), name)
		assert.EqualValues(t, 4, s.sum(name, "(other)"), name)
	}
}

func TestScrapeOutlivesTheDatabase(t *testing.T) {
	for name, disrupt := range map[string]func(*testing.T, *testdb.DB){
		"closed": func(t *testing.T, db *testdb.DB) { require.NoError(t, db.Close()) },
		"no free connection": func(t *testing.T, db *testdb.DB) {
			db.SetMaxOpenConns(1)
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			t.Cleanup(func() { _ = conn.Close() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, reg := newMetrics(t, metrics.Config{QueryTimeout: 50 * time.Millisecond})
			db := testdb.New(t, testdb.SQLite)
			require.NoError(t, m.Watch(db.Store(store.Config{})))
			disrupt(t, db)
			text := exposition(t, reg)
			assert.Contains(t, text, "oncemill_store_up 0")
			assert.Contains(t, text, "oncemill_pruned_records_total 0")
			assert.NotContains(t, text, "oncemill_outbox_messages", "an unknown depth is not 0")
		})
	}
}

func TestRegistration(t *testing.T) {
	m, reg := newMetrics(t, metrics.Config{})
	assert.ErrorContains(t, m.Watch(nil), "store is nil")
	for want, cfg := range map[string]metrics.Config{"MaxLabelValues": {MaxLabelValues: -1}, "QueryTimeout": {QueryTimeout: -1}, "WrapRegistererWith": {}} {
		_, err := metrics.New(reg, cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err := metrics.New(nil, metrics.Config{})
	assert.ErrorContains(t, err, "registerer is nil")

	shared := prometheus.NewRegistry()
	for _, name := range []string{"orders", "payments"} {
		m, err := metrics.New(prometheus.WrapRegistererWith(prometheus.Labels{"store": name}, shared), metrics.Config{QueryTimeout: time.Minute})
		require.NoError(t, err)
		require.NoError(t, m.Watch(testdb.New(t, testdb.SQLite).Store(store.Config{})))
	}
	assert.EqualValues(t, 2, scrape(t, shared).sum("oncemill_store_up"))
}

func TestMessagesKeyedByATransportIDAreCountedOnce(t *testing.T) {
	m, reg := newMetrics(t, metrics.Config{})
	guard, err := middleware.NewGuard(testdb.New(t, testdb.SQLite).Store(store.Config{Observer: m.Observe}),
		middleware.Config{Consumers: map[string]string{"": "deduct"}, MinBackoff: time.Millisecond})
	require.NoError(t, err)
	runs := 0
	handle := guard.Stack(func(*message.Message) ([]*message.Message, error) {
		if runs++; runs == 1 {
			return nil, errors.New("a first try fails")
		}
		return nil, nil
	})
	for _, payload := range []string{`{}`, `{}`, `{"bizId":"A"}`} {
		_, err := handle(message.NewMessage("uuid", []byte(payload)))
		require.NoError(t, err)
	}
	assert.EqualValues(t, 1, scrape(t, reg).sum("oncemill_transport_id_messages_total", "deduct"))
}
