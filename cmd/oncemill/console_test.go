package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

const token = "0123456789abcdef"

// The gate is asked directly, so that nothing is bound beyond loopback.
func TestOnlyLoopbackGoesWithoutAToken(t *testing.T) {
	for _, address := range []string{"127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "localhost:1", "LOCALHOST:1"} {
		g, err := newGate(address, "", nil)
		require.NoError(t, err, address)
		assert.True(t, g.knows(address), address)
		assert.False(t, g.knows("192.0.2.1:1"), address)
	}
	for _, address := range []string{":1", "0.0.0.0:1", "[::]:1", "192.0.2.1:1", "ops.example:1", "localhost.example:1", "127.1:1"} {
		_, err := newGate(address, "", nil)
		require.ErrorContains(t, err, "needs a token", address)
		g, err := newGate(address, token, nil)
		require.NoError(t, err, address)
		assert.True(t, g.knows("192.0.2.1:1"), address)
		assert.False(t, g.knows("other.example"), address)
		assert.False(t, g.knows(""), address)
	}
	_, err := newGate("127.0.0.1:1", "", []string{"ops.example"})
	require.ErrorContains(t, err, "needs a token")
	_, err = newGate(":1", token[1:], nil)
	require.ErrorContains(t, err, "16 to 1024")
	_, err = newGate(":1", token, []string{"https://ops.example"})
	require.ErrorContains(t, err, "not one host name")
}

func host(name string) func(*http.Request) { return func(r *http.Request) { r.Host = name } }

func posting(form string) func(*http.Request) {
	return func(r *http.Request) {
		r.Method, r.Body = http.MethodPost, io.NopCloser(strings.NewReader(form))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
}

func TestConsoleChecksHostAndToken(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	park(t, db.Store(store.Config{}), keyOf("stock", "A-1"), "orders", "broken", nil)
	c := on(t, db)
	status := func(d *daemon, edits ...func(*http.Request)) int {
		code, _ := get(t, d.url, edits...)
		return code
	}

	open := c.start("console")
	assert.Equal(t, http.StatusOK, status(open))
	assert.Equal(t, http.StatusOK, status(open, host("localhost:9000")))
	_, page := get(t, open.url+"/trace?id=A-1")
	assert.Contains(t, page, "broken")
	code, _ := get(t, open.url+"/replay", posting("ref=d1"))
	assert.Equal(t, http.StatusForbidden, code, "it is read-only by default")
	for _, name := range []string{"other.example", "localhost.other.example", "127.0.0.1.other.example:80"} {
		assert.Equal(t, http.StatusForbidden, status(open, host(name)), name)
	}

	c.exits(exitUsage, "console", "--listen", "127.0.0.1:0", "--token-file", writeFile(t, "\n"))
	locked := c.start("console", "--token-file", writeFile(t, token+"\r\n"), "--allow-host", "Ops.Example")
	basic := func(password string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth("anyone", password) }
	}
	assert.Equal(t, http.StatusUnauthorized, status(locked))
	assert.Equal(t, http.StatusUnauthorized, status(locked, basic(strings.ToUpper(token))))
	assert.Equal(t, http.StatusOK, status(locked, basic(token), host("ops.example:443")))
	assert.Equal(t, http.StatusOK, status(locked, func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+token) }))
	assert.Equal(t, http.StatusForbidden, status(locked, basic(token), host("other.example")))
	assert.NotContains(t, locked.out.String()+locked.err.String(), token)
}

func TestConsoleAndDoctorAgreeOnAnUnservedBroker(t *testing.T) {
	t.Parallel()
	db, other := testdb.New(t, testdb.SQLite), testdb.New(t, testdb.SQLite)
	db.Store(store.Config{})
	park(t, other.Store(store.Config{}), keyOf("stock", "A-1"), "orders", "broken", nil)
	url := testenv.URL(t, testenv.RabbitMQ)
	served := adaptertest.Topic(t, openBroker(t, url), "reader")
	db.MustExec("INSERT INTO outbox_route VALUES (?, ?, x'', 0, x'', 0, 0)", []byte("orders"), []byte("kafka"))
	insertRow(db, "orders", "A-2", "{}", "")
	backdate(db, "outbox_message")
	insertRow(db, served, "B-1", "{}", "")
	c := on(t, db)
	c.start("relay", "--broker", url)
	testdb.Await(t, "the other topic is sent", func() bool { return db.Count("outbox_sent") == 1 })

	const fault = "its route names the broker kafka, and no running relay sends to that one"
	assert.Regexp(t, "fail outbox: .*"+fault+"(?s:.*)warn dead letters: 1 dead letter of stock", findings(c, exitUnhealthy, "--consumer-db", other.URL))
	_, page := get(t, c.start("console", "--consumer-db", other.URL).url)
	assert.Contains(t, page, "<h1>No relay serves the broker of orders, and 1 more problem</h1>")
	assert.Contains(t, page, fault)
}
