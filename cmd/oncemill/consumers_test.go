package main

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func init() { consumers.Trust = 300 * time.Millisecond }

func register(t *testing.T, st *store.Store, name string) {
	t.Helper()
	registry := consumers.NewRegistry(engine.Of(st), consumers.Config{Service: "shop"})
	require.NoError(t, registry.NewMember(consumers.Handler{Name: name, Topic: "orders", Group: "stock"}).Join(t.Context()))
}

func TestConsumersAreListedPausedAndAssigned(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st, c := db.Store(store.Config{}), on(t, db)
		assert.Empty(t, c.json(exitOK, "consumers", "list").each("consumers", "name"))
		const odd = "odd\x1b[2J\nname\xff"
		register(t, st, "deduct")
		register(t, st, odd)

		assert.Equal(t, "Paused deduct.\n", c.ok("consumers", "pause", "deduct"))
		assert.Equal(t, false, c.json(exitOK, "consumers", "pause", "deduct")["changed"])
		listed := c.ok("consumers", "list")
		assert.Regexp(t, `deduct +paused +now +never +orders +stock +shop`, listed)
		requireInert(t, listed+c.ok("consumers", "pause", odd)+c.ok("--json", "consumers", "list"))
		c.ok("consumers", "resume", "deduct")
		assert.Equal(t, []any{"active", "paused"}, c.json(exitOK, "consumers", "list").each("consumers", "state"))

		c.exits(exitUsage, "consumers", "assign", "deduct", "stock")
		c.exits(exitUsage, "consumers", "assign", "deduct", "", "--yes")
		assert.Contains(t, c.ok("consumers", "assign", "deduct", "other", "--dry-run"), "Would give")
		assert.Equal(t, "shop", c.json(exitOK, "consumers", "assign", "deduct", "stock", "--yes")["was"])
		assert.Equal(t, []any{"stock", "shop"}, c.json(exitOK, "consumers", "list").each("consumers", "service"))

		c.exits(exitNotFound, "consumers", "pause", "nobody")
		c.exits(exitNotFound, "consumers", "assign", "nobody", "stock", "--yes")
		c.exits(exitUsage, "consumers", "pause")
		c.exits(exitUsage, "consumers", "lsit")
	})
}

func TestConsumersAreMerged(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st, c := db.Store(store.Config{Shards: 2}), on(t, db)
		register(t, st, "new")
		apply(t, st, keyOf("new", "1"))
		apply(t, st, keyOf("new", "2"))
		apply(t, st, keyOf("old", "2"))
		park(t, st, keyOf("new", "3"), "orders", "no stock", message.NewMessage("m", nil))

		looked := c.exits(exitOK, "consumers", "merge", "new", "odl", "--dry-run")
		assert.Equal(t, "Would move 2 records, 0 waiting messages, 1 dead letter and 0 leases from new into odl.\n", looked.out)
		assert.Contains(t, looked.err, "No handler has run as odl yet.")
		assert.Contains(t, looked.err, "new is running.")
		c.exits(exitUsage, "consumers", "merge", "new", "old")
		c.typing("n\n").exits(exitFailed, "consumers", "merge", "new", "old")
		c.exits(exitUsage, "consumers", "merge", "new", "new", "--yes")
		c.exits(exitNotFound, "consumers", "merge", "nobody", "old", "--yes")
		assert.Equal(t, []any{"active"}, c.json(exitOK, "consumers", "list").each("consumers", "state"))

		assert.Contains(t, c.typing("y\n").ok("consumers", "merge", "new", "old"), "Moved 2 records, 0 waiting messages, 1 dead letter")
		assert.False(t, apply(t, st, keyOf("old", "1")))
		assert.Contains(t, c.ok("consumers", "list"), "merged into old")
		assert.Contains(t, c.exits(exitFailed, "consumers", "resume", "new").err, `has been merged into "old"`)
		assert.Equal(t, map[string]any{"records": 0.0, "waiting": 0.0, "deadLetters": 0.0, "leases": 0.0},
			c.json(exitOK, "consumers", "merge", "new", "old", "--yes")["moved"])
	})
}
