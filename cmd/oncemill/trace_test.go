package main

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

func TestTraceTakesSeveralDatabases(t *testing.T) {
	t.Parallel()
	shopDB, stockDB := testdb.New(t, testdb.SQLite), testdb.New(t, testdb.Postgres)
	shop, stock, mail := seed.New(t, shopDB, store.Config{}), seed.New(t, stockDB, store.Config{}), seed.New(t, shopDB, store.Config{TablePrefix: "mail_"})
	shop.Applied(oncemill.Key{Consumer: "checkout", BizType: "order", BizID: "ORD-1"})
	require.NoError(t, mail.Engine.Tables().Consumers.Add(t.Context(), tables.Consumer{Name: "send-mail", Topic: "orders"}))
	letter := stock.Dead(seed.Message{Consumer: "deduct", BizID: "ORD-1", Topic: "orders", Error: "no tea"}).String()
	on(t, stockDB).ok("dead", "replay", letter, "--yes")
	on(t, stockDB).ok("dead", "discard", letter, "--yes", "--actor", "ann")

	c := on(t, shopDB)
	for _, flag := range []string{"--consumer-db", "--db"} {
		trace := c.json(exitOK, "trace", "ORD-1", flag, stockDB.URL)
		assert.Equal(t, []any{"applied", "pending"}, trace.each("events", "state"), "the replay is in the outbox")
		assert.Subset(t, trace.each("timeline", "state"), []any{"applied", "gave-up", "replayed", "discarded"})
	}
	text := c.ok("trace", "ORD-1", "--consumer-db", stockDB.URL, "--consumer-prefix", "mail_")
	assert.Regexp(t, `replayed: .*\n +by +\S.*@\S+\n`, text)
	assert.Regexp(t, `deduct in \S+ +discarded by ann\n`, text)
	assert.Regexp(t, `send-mail in \S+/mail_ +not seen yet \(the consumer is not running\)`, text)

	proxy, via := testenv.Proxy(t, stockDB.URL)
	proxy.Cut()
	down, err := url.Parse(via)
	require.NoError(t, err)
	down.User = url.UserPassword("ops", "s3cret")
	partial := c.exits(exitUnreachable, "trace", "ORD-1", "--consumer-db", down.String())
	assert.Contains(t, partial.out, "applied: ")
	assert.Contains(t, partial.err, "cannot connect")
	assert.NotContains(t, partial.out+partial.err, "s3cret")

	assert.Contains(t, c.exits(exitNotFound, "trace", "ord-1").err, "Did you mean ORD-1?")
	for _, bad := range [][]string{{"--consumer-db", ""}, {"--consumer-db", "nonsense"}, {"--depth", "11"}, {"--consumer-prefix", "?"}} {
		c.exits(exitUsage, append([]string{"trace", "ORD-1"}, bad...)...)
	}
}
