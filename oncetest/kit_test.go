package oncetest_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/oncetest"
)

func stockOf(t *testing.T, kit *oncetest.Kit) (qty int) {
	t.Helper()
	require.NoError(t, kit.DB().QueryRow("SELECT qty FROM stock").Scan(&qty))
	return qty
}

func TestRightHandlerPassesOnTheUsersDatabase(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		tables := map[string]string{
			testdb.SQLite:   "sqlite_schema WHERE name",
			testdb.Postgres: "pg_tables WHERE schemaname = current_schema() AND tablename",
			testdb.MySQL:    "information_schema.tables WHERE table_schema = database() AND table_name",
		}[db.Kind] + " LIKE 'oncetest%'"
		t.Run("check", func(t *testing.T) {
			kit, state := shop(t, oncetest.Config{DB: db.DB, Dialect: db.Dialect})
			kit.Check(reserve, order("A"), state)
			kit.Check(reserve, order("B"), state)
			assert.Equal(t, 8, stockOf(t, kit))
			kit.RequireSent("out", "reserved", "reserved")
			assert.Positive(t, db.Count(tables))
		})
		assert.Zero(t, db.Count(tables), "the kit's tables are dropped")
	})
}

func TestEveryKindOfIDPasses(t *testing.T) {
	t.Parallel()
	for name, id := range map[string]middleware.Extractor{
		"default": nil, "uuid": middleware.FromUUID(), "offset": middleware.FromOffset(), "key": middleware.FromBrokerKey(),
	} {
		kit, state := shop(t, oncetest.Config{ID: id})
		msg := message.NewMessage("uuid", nil)
		msg.Metadata.Set(oncemill.MetadataKey, "k")
		kit.CheckConsumer(deductStock, msg, state)
		assert.Equal(t, 9, stockOf(t, kit), name)
	}
}

func TestSlowHandlerThatReadsThroughThePoolPasses(t *testing.T) {
	t.Parallel()
	kit, state := shop(t, oncetest.Config{})
	var runs atomic.Int64
	kit.CheckConsumer(func(msg *message.Message) error {
		// The first run lasts until the kit takes its transaction away.
		for first := runs.Add(1) == 1; first && inTx(msg, "SELECT 1") == nil; {
			time.Sleep(10 * time.Millisecond)
		}
		return errors.Join(kit.DB().QueryRow("SELECT qty FROM stock").Scan(new(int)), deductStock(msg))
	}, order("A"), state)
	assert.Equal(t, 9, stockOf(t, kit))
	assert.GreaterOrEqual(t, runs.Load(), int64(3))
}

func TestOutboxAssertions(t *testing.T) {
	t.Parallel()
	send := func(tb oncetest.TB) *oncetest.Kit {
		kit := oncetest.New(tb, oncetest.Config{})
		kit.CheckConsumer(func(msg *message.Message) error {
			first, second := message.NewMessage("1", []byte("one")), message.NewMessage("2", []byte("two"))
			first.Metadata.Set(oncemill.MetadataBizID, "B-1")
			first.SetContext(msg.Context())
			second.SetContext(msg.Context())
			return kit.Outbox().Publish("bills", first, second)
		}, order("A"), kit.Rows())
		return kit
	}
	kit := send(t)
	kit.RequireSent("bills", "one", "two")
	kit.RequireSent("refunds")
	sent := kit.Sent("bills")
	require.Len(t, sent, 2)
	assert.Equal(t, "1", sent[0].UUID)
	assert.Equal(t, message.Metadata{"bizId": "B-1", "bizType": "bills", "key": "B-1"}, sent[0].Metadata)
	assert.Empty(t, kit.Sent("refunds"))

	for _, payloads := range [][]string{nil, {"one"}, {"two", "one"}} {
		assert.Contains(t, failureOf(t, func(tb oncetest.TB) { send(tb).RequireSent("bills", payloads...) }), `have: ["one" "two"]`)
	}
	assert.Contains(t, failureOf(t, func(tb oncetest.TB) { send(tb).RequireSent("bill", "one") }), "for other topics: map[bills:2]")
}

func TestBadInputIsExplained(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	db.SetMaxOpenConns(1)
	checking := func(h message.NoPublishHandlerFunc, msg *message.Message, state oncetest.State) func(oncetest.TB) {
		return func(tb oncetest.TB) { oncetest.New(tb, oncetest.Config{}).CheckConsumer(h, msg, state) }
	}
	reads := 0
	steady := func() (any, error) { return 0, nil }
	for want, test := range map[string]func(oncetest.TB){
		"both DB and Dialect":       func(tb oncetest.TB) { oncetest.New(tb, oncetest.Config{DB: db.DB}) },
		"allows one connection":     func(tb oncetest.TB) { oncetest.New(tb, oncetest.Config{DB: db.DB, Dialect: db.Dialect}) },
		"Timeout is negative":       func(tb oncetest.TB) { oncetest.New(tb, oncetest.Config{Timeout: -1}) },
		"no such table":             func(tb oncetest.TB) { oncetest.New(tb, oncetest.Config{}).Exec(deduct) },
		"one is nil":                checking(nil, order("A"), steady),
		"has no id":                 checking(deductStock, message.NewMessage("", nil), steady),
		"read the state: gone":      checking(deductStock, order("A"), func() (any, error) { return nil, errors.New("gone") }),
		"differs between two reads": checking(deductStock, order("A"), func() (any, error) { reads++; return reads, nil }),
	} {
		assert.Contains(t, failureOf(t, test), want)
	}
}
