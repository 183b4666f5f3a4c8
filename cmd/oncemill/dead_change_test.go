package main

import (
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestAReplayThatCanDoubleAnEffectNeedsConsent(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	c, st := on(t, db), db.Store(store.Config{})
	park(t, st, keyOf("stock", "unidentified-1"), "orders", "no id", nil)
	park(t, st, keyOf("stock", "A"), "orders", "other content", nil)
	park(t, st, keyOf("stock", "B"), "orders", "timeout", nil)
	db.MustExec("UPDATE dead_letter SET reason = ? WHERE id = 2", []byte(tables.ReasonMismatch))
	assert.Equal(t, []any{"no-key", "mismatch", "failed"}, c.json(exitOK, "dead", "list").each("messages", "reason"))

	assert.Contains(t, c.exits(exitUsage, "dead", "replay", "d1").err, kept.StandInRisk)
	assert.Contains(t, c.typing("n\n").exits(exitFailed, "dead", "replay", "--all").err, kept.StandInRisk)
	assert.Contains(t, c.exits(exitUsage, "dead", "replay", "d2", "--as-new").err, "in addition to")
	assert.Contains(t, c.exits(exitFailed, "dead", "replay", "d3", "--as-new", "--yes").out, "use a plain replay")
	require.Zero(t, db.Count("outbox_message"))

	c.typing("y\n").ok("dead", "replay", "d1")
	assert.Contains(t, c.ok("dead", "show", "d2"), "oncemill dead replay d2 --as-new")
	c.ok("dead", "replay", "d2", "--as-new", "--yes")
	assert.Contains(t, c.ok("dead", "show", "d2"), "given a key of its own")
	assert.Equal(t, 2, db.Count("outbox_message"))
	assert.Equal(t, 1, db.Count("outbox_message WHERE instr(biz_type, ?) > 0", []byte("#")))
}

func TestALetterInPartsIsShownWhole(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.MySQL)
	msg := message.NewMessage("u", []byte(strings.Repeat("0123456789", 100_000)))
	msg.Metadata.Set("note", "kept")
	st := db.Store(store.Config{})
	db.MustExec("ALTER TABLE dead_letter ADD CHECK (length(payload) < 600000)") // in place of a small packet limit
	park(t, st, keyOf("stock", "A"), "orders", "timeout", msg)
	require.NotZero(t, db.Count("dead_letter_part"))

	c := on(t, db)
	assert.Equal(t, []any{1e6}, c.json(exitOK, "dead", "list").each("messages", "payloadBytes"))
	assert.Contains(t, c.ok("dead", "show", "d1"), "note: kept")
	assert.Equal(t, string(msg.Payload), c.ok("dead", "show", "d1", "--payload"))
}
