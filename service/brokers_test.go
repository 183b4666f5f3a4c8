package service_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	sqlbroker "github.com/oncemill/oncemill/adapters/sql"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/service"
	"github.com/oncemill/oncemill/store"
)

func inMemory(t *testing.T) *adapters.Broker {
	t.Helper()
	return adaptertest.Target{URL: "memory://", Driver: memory.Driver()}.Open(t)
}

// withSecond configures a broker named second, beside the default one in memory.
func withSecond(t *testing.T, url, routedTopic string) service.Config {
	t.Helper()
	return service.Config{File: writeFile(t, fmt.Sprintf("brokers: {second: {url: %q}}\nroutes: {%s: second}", url, routedTopic))}
}

func publish(t *testing.T, broker *adapters.Broker, topic, sku string) {
	t.Helper()
	msg := adaptertest.Keyed(sku, "all")
	msg.Payload = fmt.Appendf(nil, `{"SKU": %q}`, sku)
	require.NoError(t, broker.Publisher().Publish(topic, msg))
}

// RabbitMQ takes a message for a topic that has another group, and keeps nothing for a group that comes later.
func TestABrokerThatIsDownDelaysOnlyItsOwnTopics(t *testing.T) {
	t.Parallel()
	direct := testenv.URL(t, testenv.RabbitMQ)
	topic := adaptertest.Topic(t, adaptertest.Target{URL: direct, Driver: rabbitmq.Driver()}.Open(t), "another")
	proxy, url := testenv.Proxy(t, direct)
	proxy.Cut()
	cfg := withSecond(t, url, topic)
	cfg.Relay.MaxBackoff = time.Millisecond // so that the relay is the first to use the broker when it is back
	r, local := open(t, nil, cfg), testenv.Name("local")
	service.Handle(r.Service, "local", local, r.sell)
	service.Handle(r.Service, "routed", topic, r.sell)
	r.Router().AddConsumerHandler("plain", topic, r.Brokers()["second"].Subscriber("plain"), func(msg *message.Message) error {
		return r.db.Effect(msg.Context(), "plain")
	})
	r.emit(topic, "A-1", order{"rice"})
	r.emit(local, "A-2", order{"tea"})
	r.run()
	r.awaitLedger("tea")
	r.awaitReadiness(http.StatusOK)
	assert.Contains(t, r.probe("metrics").Body.String(), "\noncemill_broker_up{broker=\"default\"} 1\noncemill_broker_up{broker=\"second\"} 0\n")

	proxy.Delay(10 * time.Millisecond)
	r.awaitLedger("tea", "rice", "plain")
	proxy.Cut()
	r.emit(local, "A-3", order{"salt"})
	r.awaitLedger("tea", "rice", "plain", "salt")
	r.awaitReadiness(http.StatusOK)
	proxy.Restore()
}

func TestFromNowSkipsNothingOnABrokerThatComesLater(t *testing.T) {
	t.Parallel()
	direct := testdb.URL(t, "postgres")
	second, brokerDB := adaptertest.Target{URL: direct, Driver: sqlbroker.Driver()}.Open(t), testdb.Open(t, direct)
	publishLongAgo := func(topic string) {
		publish(t, second, topic, "past")
		brokerDB.MustExec("UPDATE watermill_" + topic + " SET created_at = created_at - interval '1 hour'")
	}
	start := func(db *testdb.DB, cfg service.Config, topic string) (*rig, func()) {
		r := open(t, db, cfg)
		service.Handle(r.Service, "text", topic, r.sell, service.Options{Start: adapters.FromNow()})
		return r, r.run()
	}

	publishLongAgo("added")
	before, stop := start(nil, service.Config{}, "added")
	stop()
	publish(t, second, "added", "routed")
	r, _ := start(before.db, withSecond(t, direct, "added"), "added")
	r.awaitLedger("routed")

	publishLongAgo("down")
	proxy, url := testenv.Proxy(t, direct)
	proxy.Cut()
	r, _ = start(nil, withSecond(t, url, "down"), "down")
	publish(t, second, "down", "routed")
	proxy.Restore()
	r.awaitLedger("routed")

	publish(t, second, "fresh", "just before")
	r, _ = start(nil, withSecond(t, direct, "fresh"), "fresh")
	publish(t, second, "fresh", "just after")
	r.awaitLedger("just after")
}

func TestBrokersOfYourOwnAndAHandlerThatReadsOnlyOne(t *testing.T) {
	t.Parallel()
	own := map[string]*adapters.Broker{"old": inMemory(t), "new": inMemory(t)}
	cfg := service.Config{Brokers: own, Routes: map[string]string{"*": "old"}}
	r := open(t, nil, cfg)
	assert.Equal(t, own, r.Brokers())
	assert.Same(t, own["old"], r.Broker())
	service.Handle(r.Service, "sell", "orders", r.sell)
	service.Handle(r.Service, "count", "orders", func(ctx context.Context, o order) error {
		return r.db.Effect(ctx, "counted "+o.SKU)
	}, service.Options{Brokers: []string{"new"}})
	stop := r.run()
	r.emit("orders", "A-1", order{"tea"})
	r.awaitLedger("tea")
	publish(t, own["new"], "orders", "rice")
	r.awaitLedger("tea", "rice", "counted rice")
	stop()
	require.NoError(t, own["new"].Check(t.Context()), "it is left open")

	r = open(t, nil, cfg)
	service.Handle(r.Service, "sell", "orders", r.sell, service.Options{Brokers: []string{"neew"}})
	require.ErrorContains(t, r.Run(t.Context()), `unknown broker "neew"; did you mean new?`)

	for want, cfg := range map[string]service.Config{
		`route "*"`:                 {Brokers: own},
		"is nil":                    {Brokers: map[string]*adapters.Broker{"old": nil}},
		"has that name too":         {Broker: own["old"], Brokers: map[string]*adapters.Broker{"default": own["new"]}},
		"has settings but no URL":   {File: writeFile(t, "broker: {username: ann}\nbrokers: {a: {url: 'memory://'}}")},
		"max_size: want a whole":    {File: writeFile(t, "sent_log: {max_size: '1,5GB'}")},
		"did you mean only_ids?":    {File: writeFile(t, "sent_log: {onlyids: true}")},
		`"b": adapters: no driver `: {File: writeFile(t, "brokers: {a: {url: 'memory://'}, b: {url: 'nats://unused'}}")},
	} {
		cfg.Name, cfg.DatabaseURL = "shop", r.db.URL
		_, err := service.Open(t.Context(), cfg, parts()...)
		require.ErrorContains(t, err, want)
	}
}

func TestTheLongestRetentionCountsAndOneOutageDoesNotStopPruning(t *testing.T) {
	t.Parallel()
	sellOne := func(url string, opts service.Options) *rig {
		cfg, topic := withSecond(t, url, "unused"), testenv.Name("orders")
		cfg.Retention = store.Retention{Age: time.Second, Interval: 20 * time.Millisecond}
		r := open(t, nil, cfg)
		service.Handle(r.Service, "sell", topic, r.sell, opts)
		r.run()
		r.emit(topic, "A-1", order{"tea"})
		r.awaitLedger("tea")
		r.db.MustExec("UPDATE idempotent_record SET created_at = 1")
		return r
	}
	awaitPruning := func(r *rig) {
		testdb.Await(t, "pruning", func() bool { return r.db.Count("idempotent_record") == 0 })
	}
	kafka := testenv.URL(t, testenv.Kafka)
	r := sellOne(kafka, service.Options{})
	const held = "could deliver its messages again"
	rounds := strings.Count(r.log.String(), held)
	testdb.Await(t, "two more rounds", func() bool { return strings.Count(r.log.String(), held) >= rounds+3 })
	assert.Equal(t, 1, r.db.Count("idempotent_record"))

	// Nor does a consumer of the past count, whose topic Kafka has never had.
	r = sellOne(kafka, service.Options{Brokers: []string{"default"}})
	awaitPruning(r)
	r.db.MustExec("UPDATE consumer SET name = ?", []byte("removed"))
	r.emit(string(topicOf(r)), "A-2", order{"rice"})
	r.awaitLedger("tea", "rice")
	awaitPruning(r)

	proxy, url := testenv.Proxy(t, testenv.URL(t, testenv.RabbitMQ))
	r = sellOne(url, service.Options{})
	awaitPruning(r)
	proxy.Cut()
	r.emit(string(topicOf(r)), "A-2", order{"rice"})
	r.awaitLedger("tea", "rice")
	awaitPruning(r)
	proxy.Restore()
}

func topicOf(r *rig) (topic []byte) {
	require.NoError(r.t, r.db.QueryRowContext(r.t.Context(), "SELECT topic FROM consumer").Scan(&topic))
	return topic
}
