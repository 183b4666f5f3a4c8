package main

import (
	"context"
	"encoding/csv"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestReconcile(t *testing.T) {
	t.Parallel()
	db, otherDB := testdb.New(t, testdb.Postgres), testdb.New(t, testdb.SQLite)
	producer, other := seed.New(t, db, store.Config{}), seed.New(t, otherDB, store.Config{Shards: 2})
	c := on(t, db, "reconcile", "--topic", "orders", "--consumer-db", otherDB.URL)
	assert.Contains(t, c.exits(exitNotFound).err, "none is registered")
	on(t, db).exits(exitUsage, "reconcile")
	for _, consumer := range []tables.Consumer{{Name: "stock", Topic: "orders"}, {Name: "audit", Topic: "orders", Keying: tables.KeyedByExtractor}} {
		require.NoError(t, other.Engine.Tables().Consumers.Add(t.Context(), consumer))
	}
	c.exits(exitNotFound, "--consumer", "stok")
	assert.Contains(t, c.ok("--consumer", "stock"), "nothing was checked")

	lost := []string{"=1+1", "a;@b\x1b"}
	for _, id := range append(lost, "arrived") {
		producer.Logged(seed.Message{Topic: "orders", BizID: id}, time.Now().Add(-time.Hour), tables.SentWhole)
	}
	applied := func(id string) { other.Applied(oncemill.Key{Consumer: "stock", BizType: "order", BizID: id}) }
	applied("arrived")
	path := filepath.Join(t.TempDir(), "missing.csv")
	got := c.json(exitUnhealthy, "--csv", path, "--grace", "0")
	assert.Equal(t, []any{3.0, 1.0, 2.0}, []any{got["sent"], got["applied"], got["missing"]})
	assert.Equal(t, []any{nil, 2.0}, got.each("consumers", "missing"))
	assert.Equal(t, []any{lost[0], lost[1]}, got.each("missingMessages", "bizId"))
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	rows, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, []string{"bizId", "'=1+1", `"a;'@b\x1b"`}, []string{rows[0][0], rows[1][0], rows[2][0]})

	c.exits(exitUsage, "--resend")
	asked := c.typing("n\n").exits(exitFailed, "--resend")
	assert.Contains(t, asked.out, "=1+1")
	assert.Contains(t, asked.err, "audit: it has keys of its own")
	assert.Contains(t, asked.err, "checking")
	assert.Zero(t, db.Count("outbox_message"))
	assert.Equal(t, 2.0, c.json(exitUnhealthy, "--resend", "--yes")["resent"])
	assert.Contains(t, c.exits(exitUnhealthy, "--resend", "--yes").out, "in the outbox already")
	assert.Equal(t, 2, db.Count("outbox_message"))

	applied(lost[0])
	applied(lost[1])
	assert.Contains(t, c.exits(exitFailed).out, "audit cannot be reconciled")
	assert.Contains(t, c.ok("--consumer", "stock"), "3 sent, 3 applied, 0 missing")
	assert.Equal(t, 1, db.Count("outbox_reconciliation WHERE applied = 3"))
}

func TestErase(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s, c, ctx := seed.New(t, db, store.Config{}), on(t, db), t.Context()
		const secret = "Jane Doe"
		of := func(id, key string) seed.Message {
			return seed.Message{
				Consumer: "stock", Topic: "orders", BizID: id, Payload: secret, Error: "cannot parse " + secret,
				Metadata: message.Metadata{"customer": secret, oncemill.MetadataKey: key, oncemill.MetadataExecuteTime: "1700000000000"},
			}
		}
		for _, m := range []seed.Message{of("a", "k1"), of("b", "k2"), of("c", "k2"), {Topic: "orders", Payload: `{"bizId":"a","name":"Jane Doe"}`}} {
			s.Logged(m, time.Now().Add(-time.Hour), tables.SentWhole)
		}
		s.Logged(seed.Message{Topic: "orders", BizID: "other", Payload: "kept"}, time.Now(), tables.SentWhole)
		s.Applied(oncemill.Key{Consumer: "mail", BizType: "order", BizID: "a"})
		letter := s.Dead(of("a", "k1"))
		s.Replaying(letter)
		large := message.NewMessage("m", []byte(strings.Repeat(secret, 50_000)))
		large.Metadata = of("b", "k2").Metadata
		require.NoError(t, s.Engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
			return s.Engine.Tables().DeadLetters.AddInParts(ctx, tx, []byte("large"), "orders", kept.ContentOf(large, nil),
				tables.Failure{Key: oncemill.Key{Consumer: "stock", BizID: "b"}, Reason: tables.ReasonFailed, Err: errors.New(secret)})
		}))
		require.NoError(t, s.Engine.Tables().History.Add(ctx, tables.HistoryEntry{Kind: tables.HistoryFailed, Key: oncemill.Key{BizID: "a"}, Detail: secret}))
		s.Pending(seed.Message{Topic: "orders", BizID: "a", Payload: "unsent"})
		s.Waiting(seed.Message{Consumer: "mail", BizID: "a", Payload: "waits"}, tables.Retry{Pause: time.Hour})

		holding := func() (places []string) {
			for _, place := range []string{
				"payload FROM outbox_sent", "metadata FROM outbox_sent", "payload FROM dead_letter", "metadata FROM dead_letter",
				"last_error FROM dead_letter", "content FROM dead_letter_part", "detail FROM oncemill_history",
			} {
				rows, err := db.QueryContext(ctx, "SELECT "+place)
				require.NoError(t, err)
				var all string
				for value := ""; rows.Next(); all += value {
					require.NoError(t, rows.Scan(&value))
				}
				require.NoError(t, rows.Err())
				if strings.Contains(all, secret) {
					places = append(places, place)
				}
			}
			return places
		}
		c.exits(exitUsage, "erase", "--yes")
		c.exits(exitUsage, "erase", "a", "--key", "k2", "--yes")
		c.exits(exitUsage, "erase", "a")
		c.exits(exitNotFound, "erase", "nothing", "--yes")
		c.typing("n\n").exits(exitFailed, "erase", "a")
		assert.Contains(t, c.ok("erase", "a", "--dry-run"), "Would erase 2 rows of the sent log, 1 dead letter")
		require.Len(t, holding(), 7)

		out := c.ok("erase", "a", "--yes")
		assert.Contains(t, out, "1 row in the outbox")
		assert.Contains(t, out, "1 waiting message")
		assert.Equal(t, 2.0, c.json(exitOK, "erase", "--key", "k2", "--yes")["erased"].(map[string]any)["logRows"])
		assert.Empty(t, holding())
		c.ok("erase", "c", "--yes")
		assert.Equal(t, []int{1, 1, 1, 1, 0}, []int{
			db.Count("idempotent_record"), db.Count("outbox_sent WHERE length(payload) > 0"), db.Count("outbox_message WHERE length(payload) > 0"),
			db.Count("waiting_message WHERE length(payload) > 0"), db.Count("dead_letter WHERE replaying = 1"),
		})
		assert.Equal(t, 6, db.Count("oncemill_history WHERE kind = ?", []byte(tables.HistoryErased)))

		assert.Contains(t, c.exits(exitFailed, "dead", "replay", letter.String()).out, "erased")
		assert.Contains(t, c.ok("dead", "show", letter.String()), "(erased)")
		letters, err := s.DeadLetters(ctx, store.Filter{})
		require.NoError(t, err)
		assert.Equal(t, message.Metadata{"bizId": "a", "bizType": "order", "key": "k1"}, letters[0].Message.Metadata)
		c.ok("dead", "discard", "--all", "--yes")

		require.NoError(t, s.Engine.Tables().Consumers.Add(ctx, tables.Consumer{Name: "mail", Topic: "orders"}))
		got := c.json(exitUnhealthy, "reconcile", "--topic", "orders", "--resend", "--yes")
		assert.Equal(t, []any{5.0, 1.0, 3.0, 0.0}, []any{got["sent"], got["applied"], got["missing"], got["resent"]})
		assert.Equal(t, []any{"it was erased"}, got.each("notResent", "reason"))
	})
}
