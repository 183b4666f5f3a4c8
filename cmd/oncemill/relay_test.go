package main

import (
	"errors"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/settings"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func openBroker(t *testing.T, url string) *adapters.Broker {
	t.Helper()
	a := app{settings: settings.Settings{Brokers: map[string]adapters.Config{"default": {URL: url}}}, log: slog.New(slog.DiscardHandler)}
	broker, err := a.openBroker(t.Context(), "default")
	require.NoError(t, err)
	t.Cleanup(func() { _ = broker.Close() })
	return broker
}

func TestRelaySendsRowsWrittenInPlainSQL(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		url := testenv.URL(t, testenv.RabbitMQ)
		broker, c := openBroker(t, url), on(t, db, "--broker", url)
		topic := adaptertest.Topic(t, broker, "reader")
		c.ok("migrate")
		relay := c.start("relay")

		insertRow(db, topic, "bad", `{"count": 1}`, "")
		insertRow(db, topic, "A-1", `{"tenant": "北"}`, "\x00\xff")
		literal := map[bool]string{false: "'%'", true: "CAST('%' AS BLOB)"}[db.Kind == testdb.SQLite]
		var values []string
		for _, value := range []string{topic, "m-A-2", "A-2", "OrderPlaced", "A-1", "{}", `{"qty": 2}`} {
			values = append(values, strings.Replace(literal, "%", value, 1))
		}
		db.MustExec("INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload) VALUES (" + strings.Join(values, ", ") + ")")

		messages := adaptertest.Subscribe(t, broker, topic, "reader")
		first, second := adaptertest.Receive(t, messages), adaptertest.Receive(t, messages)
		assert.Equal(t, []string{"m-A-1", "\x00\xff", "m-A-2", `{"qty": 2}`}, []string{first.UUID, string(first.Payload), second.UUID, string(second.Payload)})
		assert.Subset(t, first.Metadata, message.Metadata{"bizId": "A-1", "bizType": "OrderPlaced", "tenant": "北"})
		assert.Subset(t, second.Metadata, message.Metadata{"bizId": "A-2", "key": "A-1"})

		testdb.Await(t, "only the bad row is left", func() bool { return db.Count("outbox_message") == 1 && db.Count("outbox_message WHERE state = 2") == 1 })
		assert.Contains(t, c.ok("dead", "show", "o1"), "not a JSON object of strings")
		_, metrics := get(t, relay.url+"/metrics")
		assert.Contains(t, metrics, `oncemill_outbox_publishes_total{outcome="published",topic="`+topic+`"} 2`)
		assert.Contains(t, metrics, `oncemill_outbox_messages{state="parked"} 1`)
	})
}

func TestFailedMessageIsTracedReplayedAndAppliedOnce(t *testing.T) {
	t.Parallel()
	for service, kind := range map[testenv.Service]string{
		testenv.Kafka: testdb.MySQL, testenv.RabbitMQ: testdb.SQLite, testenv.RocketMQ: testdb.Postgres, testenv.Postgres: testdb.SQLite,
	} {
		t.Run(string(service), func(t *testing.T) {
			t.Parallel()
			url, db := testenv.URL(t, service), testdb.New(t, kind)
			if service == testenv.Postgres {
				url = testdb.URL(t, testdb.Postgres)
			}
			c := cli{t: t, always: []string{"--config", writeFile(t, "database:\n  url: "+db.URL+"\nbroker:\n  url: "+url+"\n")}}
			c.ok("migrate")
			assert.Regexp(t, "^(ok .*\n){13}$", c.ok("doctor"))

			broker, group := openBroker(t, url), testenv.Name("stock")
			topic := adaptertest.Topic(t, broker, group)
			var mended atomic.Bool
			consume(t, db, broker.Subscriber(group), topic, func(msg *message.Message) error {
				id := msg.Metadata.Get("bizId")
				if err := db.Effect(msg.Context(), id); err != nil || id == "A-1" || mended.Load() {
					return err
				}
				return errors.New("no such warehouse")
			})
			relay := c.start("relay")
			insertRow(db, topic, "A-1", "{}", "tea")
			insertRow(db, topic, "A-2", "{}", "milk")
			insertRow(db, topic, "A-3", "{}", "rice")
			testdb.Await(t, "one is applied and two are parked", func() bool {
				return db.Count("ledger") == 1 && db.Count("dead_letter") == 2 && db.Count("outbox_message") == 0
			})
			relay.stop()

			trace := c.json(exitOK, "trace", "A-2")
			require.Equal(t, []any{"dead"}, trace.each("events", "state"))
			assert.Contains(t, trace.each("events", "error")[0], "no such warehouse")
			ref := trace.each("events", "ref")[0].(string)
			assert.Equal(t, "milk", c.ok("dead", "show", ref, "--payload"))

			mended.Store(true)
			c.ok("dead", "replay", ref) // with no relay running
			testdb.Await(t, "the replay is handled", func() bool { return db.Count("dead_letter") == 1 })
			relay = c.start("relay")
			other := c.json(exitOK, "trace", "A-3").each("events", "ref")[0].(string)
			status, _ := get(t, c.start("console", "--allow-changes").url+"/replay", posting("ref="+other))
			require.Equal(t, http.StatusOK, status)
			testdb.Await(t, "the console's replay is handled", func() bool { return db.Count("dead_letter") == 0 })

			assert.Equal(t, testdb.Once("A-1", "A-2", "A-3"), db.Ledger())
			assert.EqualValues(t, 3, c.json(exitOK, "stats")["records"])
			_, metrics := get(t, relay.url+"/metrics")
			assert.Contains(t, metrics, "oncemill_store_up 1")
			assert.NotContains(t, metrics, "oncemill_dead_letters{")
			trace = c.json(exitOK, "trace", "A-2")
			require.Equal(t, []any{"applied"}, trace.each("events", "state"))
			assert.Equal(t, []any{topic}, trace.each("events", "topic"))
			assert.Equal(t, []any{"m-A-2"}, trace.each("events", "messageId"))
			if service == testenv.Kafka || service == testenv.RocketMQ {
				assert.Regexp(t, `partition +\S+\n +offset +\d+\n`, c.ok("trace", "A-2"))
			}
			c.exits(exitNotFound, "dead", "replay", ref)
		})
	}
}

func consume(t *testing.T, db *testdb.DB, sub message.Subscriber, topic string, handle message.NoPublishHandlerFunc) {
	t.Helper()
	guard, err := middleware.NewGuard(db.Store(store.Config{}), middleware.Config{MaxAttempts: 2})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	router.AddMiddleware(guard.Stack)
	router.AddConsumerHandler("stock", topic, sub, handle)
	ended := make(chan error, 1)
	go func() { ended <- router.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, adaptertest.Await(t, ended, "the router to stop")) })
	adaptertest.Await(t, router.Running(), "the router to start")
}

func TestRelayReportsAndOutlastsOutages(t *testing.T) {
	t.Parallel()
	db, direct := testdb.New(t, testdb.Postgres), testenv.URL(t, testenv.RabbitMQ)
	db.Store(store.Config{})
	broker := openBroker(t, direct)
	topic := adaptertest.Topic(t, broker, "reader")
	dbProxy, dbURL := testenv.Proxy(t, db.URL)
	brokerProxy, brokerURL := testenv.Proxy(t, direct)
	c := cli{t: t, always: []string{"--db", dbURL, "--broker", brokerURL}}
	relay := c.start("relay", "--max-backoff", "100ms", "--lease", "2s")
	awaitReady := func(status int, text string) {
		testdb.Await(t, "/readyz says "+text, func() bool {
			code, body := get(t, relay.url+"/readyz")
			return code == status && strings.Contains(body, text)
		})
		code, _ := get(t, relay.url+"/healthz")
		assert.Equal(t, http.StatusOK, code)
	}
	awaitReady(http.StatusOK, "ok")
	assert.Contains(t, c.exits(exitFailed, "relay", "--listen", strings.TrimPrefix(relay.url, "http://")).err, "choose another address")
	assert.Contains(t, c.exits(exitUsage, "relay", "--listen", "off", "--batch-size", "10001").err, "--batch-size is 10001")
	assert.Contains(t, c.exits(exitUsage, "relay", "--listen", "off", "--broker", "nats://unused").err, "use one of kafka")

	_, metrics := get(t, relay.url+"/metrics")
	assert.Contains(t, metrics, "oncemill_broker_up 1")

	brokerProxy.Cut()
	awaitReady(http.StatusServiceUnavailable, "the broker does not answer") // with nothing to publish
	_, metrics = get(t, relay.url+"/metrics")
	assert.Contains(t, metrics, "oncemill_broker_up 0")
	insertRow(db, topic, "A", "{}", "")
	c.exits(exitUnreachable, "relay", "--listen", "off")
	dbProxy.Cut()
	awaitReady(http.StatusServiceUnavailable, "database")
	c.exits(exitUnreachable, "relay", "--listen", "off")
	dbProxy.Restore()
	brokerProxy.Restore()
	awaitReady(http.StatusOK, "ok")
	assert.Equal(t, "m-A", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, "reader")).UUID)
}

func TestRelayEndsCleanlyOnSIGTERM(t *testing.T) {
	t.Parallel()
	db, url := testdb.New(t, testdb.SQLite), testenv.URL(t, testenv.RabbitMQ)
	db.Store(store.Config{})
	insertRow(db, adaptertest.Topic(t, openBroker(t, url), "reader"), "A", "{}", "")
	self, err := os.Executable()
	require.NoError(t, err)
	var logs buffer
	cmd := exec.CommandContext(t.Context(), self, "relay", "--listen", "off", "--json")
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1", "ONCEMILL_DATABASE_URL="+db.URL, "ONCEMILL_BROKER_URL="+url), &logs
	require.NoError(t, cmd.Start())
	testdb.Await(t, "the row is sent", func() bool { return db.Count("outbox_message") == 0 })

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, cmd.Wait(), logs.String())
	assert.Contains(t, logs.String(), `"msg":"relay stopped"`)
	assert.NotContains(t, logs.String(), "@", "the broker's user and password")
}
