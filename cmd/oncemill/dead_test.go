package main

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

// slowYes does something while the question is open, and then agrees.
type slowYes func()

func (meanwhile slowYes) Read(p []byte) (int, error) {
	meanwhile()
	return copy(p, "y\n"), nil
}

func TestDead(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, st := on(t, db), db.Store(store.Config{})
		for i, cause := range []string{"timeout", "100% full", "timeout", "timeout"} {
			park(t, st, keyOf([]string{"stock", "mail"}[i%2], fmt.Sprint("A-", i+1)), "orders", cause, nil)
		}
		insertRow(db, "bills", "B-1", "{}", "")
		db.MustExec("UPDATE outbox_message SET state = 2, last_error = ?", []byte("too large"))
		listed := func(args ...string) []any {
			return c.json(exitOK, append([]string{"dead", "list"}, args...)...).each("messages", "ref")
		}

		all := []any{"o1", "d1", "d2", "d3", "d4"}
		assert.Equal(t, all, listed())
		assert.Equal(t, []any{"o1"}, listed("--source", "outbox"))
		assert.Equal(t, []any{"o1"}, listed("--topic", "bills"))
		assert.Equal(t, []any{"d2"}, listed("--error", "%"))
		assert.Equal(t, []any{"d3"}, listed("--biz-id", "A-3"))
		assert.Equal(t, []any{"d4", "d2"}, listed("--consumer", "mail", "--newest"))
		assert.Contains(t, c.exits(exitOK, "dead", "list", "--limit", "2").err, "--after d1")
		assert.Equal(t, []any{"d2", "d3"}, listed("--limit", "2", "--after", "d1"))
		assert.Contains(t, cli{t: t}.ok("__complete", "dead", "show", "--db", db.URL, "d"), "d4\nd3\nd2\nd1\n")
		c.exits(exitNotFound, "dead", "show", "d9")

		assert.Equal(t, all, c.json(exitOK, "dead", "discard", "--all", "--dry-run", "--yes")["matched"])
		assert.Contains(t, c.ok("dead", "replay", "--error", "timeout", "--dry-run"), "Would replay 3 messages")
		assert.Contains(t, c.exits(exitUsage, "dead", "replay", "--all").err, "pass --yes")
		c.exits(exitUsage, "dead", "replay", "d1", "d2")
		c.exits(exitUsage, "dead", "discard", "d1")
		assert.Contains(t, c.typing("n\n").exits(exitFailed, "dead", "discard", "--all").err, "100% full")
		c.typing("").exits(exitFailed, "dead", "discard", "--all")
		c.exits(exitNotFound, "dead", "discard", "d1", "d9", "--yes")
		require.Equal(t, all, listed())
		require.Equal(t, 1, db.Count("outbox_message"))

		c.ok("dead", "replay", "o1")
		assert.Equal(t, 1, db.Count("outbox_message WHERE state = 0"))
		c.exits(exitNotFound, "dead", "discard", "o1", "--yes") // it is no longer parked
		assert.EqualValues(t, 2, c.json(exitOK, "dead", "replay", "--consumer", "stock", "--yes")["changed"])
		assert.Equal(t, []any{true, false, true, false}, c.json(exitOK, "dead", "list").each("messages", "replaying"))
		assert.Equal(t, 3, db.Count("outbox_message"))

		asked := c
		asked.typed = slowYes(func() {
			park(t, st, keyOf("mail", "late"), "", "no topic", nil)
			db.MustExec("DELETE FROM dead_letter WHERE id = 2")
		})
		result := asked.json(exitOK, "dead", "discard", "--consumer", "mail")
		assert.Equal(t, []any{1.0, 1.0}, []any{result["changed"], result["gone"]})
		assert.Equal(t, []any{"d1", "d3", "d5"}, listed(), "what is parked while the question is open stays")

		result = c.json(exitFailed, "dead", "replay", "d5", "d1", "d1", "--yes")
		assert.Equal(t, []any{"d5"}, result.each("failed", "ref"))
		assert.EqualValues(t, 1, result["changed"])
	})
}

func TestStoredBytesAreShownAsText(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, st := on(t, db), db.Store(store.Config{})
		payload := hostile + strings.Repeat("x", shownPayloadBytes)
		msg := message.NewMessage(hostile, []byte(payload))
		msg.Metadata.Set(hostile, hostile)
		key := oncemill.Key{Consumer: hostile, BizType: hostile, BizID: hostile}
		apply(t, st, key)
		park(t, st, key, hostile, hostile, msg)
		insertRow(db, hostile, hostile, hostile, hostile)
		insertRow(db, hostile, hostile, hostile, hostile)
		db.MustExec("UPDATE outbox_message SET state = CASE WHEN id = 1 THEN 2 ELSE 0 END, last_error = ?", []byte(hostile))
		backdate(db, "outbox_message")

		for _, line := range []struct {
			code int
			args []string
		}{
			{exitOK, []string{"dead", "list"}},
			{exitOK, []string{"dead", "show", "d1"}},
			{exitOK, []string{"dead", "show", "o1"}},
			{exitOK, []string{"dead", "discard", "--all", "--dry-run"}},
			{exitOK, []string{"trace", "--quoted", strconv.Quote(hostile)}},
			{exitNotFound, []string{"trace", hostile + "!"}},
			{exitOK, []string{"stats"}},
			{exitUnhealthy, []string{"doctor"}},
			{exitUnhealthy, []string{"doctor", "--table", hostile}},
			{exitUsage, []string{"stats", "--" + hostile}},
		} {
			got := c.exits(line.code, line.args...)
			requireInert(t, got.out+got.err)
			assert.Contains(t, got.out+got.err, `\x1b[2J`, "%q", line.args)
			got = c.exits(line.code, append([]string{"--json"}, line.args...)...)
			requireInert(t, got.out+got.err)
		}
		requireInert(t, c.typing("n\n").exits(exitFailed, "dead", "discard", "d1").err)
		assert.NotContains(t, c.typing("").ok("dead", "show", "d1", "--payload"), "\x1b")

		assert.Contains(t, c.ok("dead", "show", "d1"), fmt.Sprintf("and %d more bytes", len(hostile)))
		assert.Equal(t, payload, c.ok("dead", "show", "d1", "--payload"))
		assert.Equal(t, map[string]any{"base64": base64.StdEncoding.EncodeToString([]byte(payload))}, c.json(exitOK, "dead", "show", "d1")["payload"])
	})
}
