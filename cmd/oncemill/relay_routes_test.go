package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

func TestRelayRoutesTopicsWhileOneBrokerIsDown(t *testing.T) {
	t.Parallel()
	db, rabbitURL, sqlURL := testdb.New(t, testdb.Postgres), testenv.URL(t, testenv.RabbitMQ), testdb.URL(t, testdb.Postgres)
	db.Store(store.Config{})
	rabbit, tables := openBroker(t, rabbitURL), openBroker(t, sqlURL)
	routed, other := adaptertest.Topic(t, rabbit, "reader"), adaptertest.Topic(t, tables, "reader")
	proxy, proxied := testenv.Proxy(t, rabbitURL)
	proxy.Cut()
	file := filepath.Join(t.TempDir(), "oncemill.yaml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `
brokers: {rabbit: {url: %q}, tables: {url: %q}}
routes: {%s: rabbit, "*": tables}
sent_log: {off: true, only_ids: true, max_size: 1MiB}
`, proxied, sqlURL, routed), 0o600))
	c := on(t, db, "--config", file)
	assert.Contains(t, c.exits(exitUsage, "relay", "--listen", "off", "--broker", "memory://").err, `the broker "default" is memory://`)
	assert.Contains(t, c.exits(exitUsage, "relay", "--sent-log-max-size", "1024").err, "with a unit")
	report := c.exits(exitUnhealthy, "doctor").out
	assert.Contains(t, report, `cannot connect to the broker: "rabbit"`)
	assert.Contains(t, report, tables.Config().String()+" answers")

	insertRow(db, routed, "A", "{}", "")
	insertRow(db, other, "B", "{}", "")
	relay := c.start("relay", "--max-backoff", "100ms", "--sent-log-off=false")
	assert.Equal(t, "m-B", adaptertest.Receive(t, adaptertest.Subscribe(t, tables, other, "reader")).UUID)
	status, _ := get(t, relay.url+"/readyz")
	assert.Equal(t, http.StatusOK, status)
	_, metrics := get(t, relay.url+"/metrics")
	assert.Contains(t, metrics, "oncemill_broker_up{broker=\"rabbit\"} 0\noncemill_broker_up{broker=\"tables\"} 1\n")

	proxy.Restore()
	assert.Equal(t, "m-A", adaptertest.Receive(t, adaptertest.Subscribe(t, rabbit, routed, "reader")).UUID)
	testdb.Await(t, "both are in the log, with no payload", func() bool { return db.Count("outbox_sent WHERE payload = ''") == 2 })
	assert.NotContains(t, relay.err.String(), "@", "a broker's user and password")
}
