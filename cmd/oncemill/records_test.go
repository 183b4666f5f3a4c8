package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestPrintedSQLIsTheMigration(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c := on(t, db, "--table-prefix", "shop_")
		for statement := range strings.SplitSeq(strings.TrimSuffix(c.ok("migrate", "--print", "--shards", "2"), ";\n"), ";") {
			db.MustExec(statement)
		}
		assert.True(t, apply(t, db.Store(store.Config{TablePrefix: "shop_", Shards: 2, SkipMigrations: true}), keyOf("stock", "A")))
		assert.Equal(t, "Already at schema version 2, with 2 shards.\n", c.ok("migrate"))
		assert.Contains(t, c.exits(exitFailed, "migrate", "--shards", "3").err, "has 2 record shards")
		assert.Empty(t, c.ok("migrate", "--print", "--from", "2"))
	})
}

func TestLifeOfARecord(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c := on(t, db)
		assert.Equal(t, object{"from": 0.0, "version": 2.0, "shards": 1.0}, c.json(exitOK, "migrate"))
		st := db.Store(store.Config{SkipMigrations: true})
		for i := range 12 {
			apply(t, st, keyOf("stock", fmt.Sprint("old-", i)))
		}
		backdate(db, "idempotent_record")
		apply(t, st, keyOf("mail", "old-3"))
		apply(t, st, keyOf("stock", "new"))

		c.exits(exitUsage, "reshard", "--shards", "3")
		c.ok("reshard", "--shards", "3", "--dry-run")
		require.Equal(t, 14, db.Count("idempotent_record"))
		db.MustExec("INSERT INTO oncemill_meta (name, value) VALUES ('reshard_to', 3)") // as a move that was cut short leaves it
		assert.Contains(t, c.exits(exitFailed, "trace", "new").err, "run oncemill reshard --shards 3")
		assert.Contains(t, findings(c, exitUnhealthy), "run oncemill reshard --shards 3")
		assert.Contains(t, c.exits(exitFailed, "reshard", "--shards", "4", "--yes").err, "must be finished first")
		assert.Contains(t, c.typing("y\n").ok("reshard", "--shards", "3"), "Moved the records to 3 shards")
		assert.Contains(t, c.ok("reshard", "--shards", "3"), "already has 3 shards")
		assert.Contains(t, c.exits(exitFailed, "reshard", "--shards", "4", "--dry-run").err, "only out of a single table")
		st = db.Store(store.Config{Shards: 3, SkipMigrations: true})
		assert.False(t, apply(t, st, keyOf("stock", "old-7")))

		assert.EqualValues(t, 12, c.json(exitOK, "prune", "--dry-run")["matched"])
		assert.EqualValues(t, 0, c.json(exitOK, "prune", "--older-than", "101d")["pruned"])
		assert.EqualValues(t, 0, c.json(exitOK, "prune", "--older-than", "100000d")["pruned"])
		c.exits(exitUsage, "prune")
		c.typing("\n").exits(exitFailed, "prune")
		require.EqualValues(t, 14, c.json(exitOK, "stats")["records"])

		got := c.typing("yes\n").exits(exitOK, "prune", "--archive")
		assert.Contains(t, got.out, "Archived 12 records")
		assert.Regexp(t, `pruning +0% .*0/12`, got.err)
		stats := c.json(exitOK, "stats")
		assert.Equal(t, []any{2.0, 12.0, 3.0}, []any{stats["records"], stats["archived"], stats["shards"]})
		assert.Equal(t, []any{"mail", "stock"}, stats.each("consumers", "name"))
		assert.Regexp(t, `records +2 in 3 shards, 12 archived\n(?s:.*)mail +1 +0\n`, c.ok("stats"))

		insertRow(db, "orders", "old-3", "{}", "")
		park(t, st, keyOf("bill", "old-3"), "orders", "no tariff", nil)
		assert.ElementsMatch(t, []any{"archived", "applied", "pending", "dead"}, c.json(exitOK, "trace", "old-3").each("events", "state"))
		assert.Regexp(t, `(?s)^\S+ \S+  archived: .*dead d1: .*error +no tariff\n`, c.ok("trace", "old-3"))
		assert.Empty(t, c.json(exitNotFound, "trace", "OLD-3")["events"])
		assert.Regexp(t, `1 pending(?s:.*)dead letters +1\nwaiting +0,`, c.ok("stats", "--backlog"))

		time.Sleep(1100 * time.Millisecond) // the records reach the least age
		assert.EqualValues(t, 2, c.json(exitOK, "prune", "--older-than", "1s", "--yes")["pruned"])
		assert.True(t, apply(t, st, keyOf("stock", "new")))
	})
}
