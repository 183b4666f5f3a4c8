package release_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/reconcile"
	"github.com/oncemill/oncemill/store"
)

func TestEveryVersionsDataOpensAndWorks(t *testing.T) {
	for version := 1; version <= schema.Version; version++ {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) {
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				loadDump(t, db, version)
				s := openShop(t, db)
				if version >= 2 {
					readLogs(t, s) // before a relay trims the log
				}
				workWith(t, s)
				if version >= 2 {
					finishWaiting(t, s)
				}
			})
		})
	}
}

func loadDump(t *testing.T, db *testdb.DB, version int) {
	text, err := os.ReadFile(dumpPath(version, db.Kind))
	require.NoError(t, err)
	db.SetMaxOpenConns(1) // a dump is run in one session
	defer db.SetMaxOpenConns(0)
	for statement := range strings.SplitSeq(strings.TrimSuffix(string(text), ";\n"), ";\n") {
		db.MustExec(statement)
	}
}

// A backup keeps a table open for hours, and writers queue behind an ALTER that waits for it.
func TestAMigrationThatWaitsForAReaderLetsWritersPass(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		loadDump(t, db, 1)
		backup, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer backup.Rollback()
		require.NoError(t, backup.QueryRow("SELECT count(*) FROM dead_letter").Scan(new(int)))

		migrated := make(chan error, 1)
		go func() {
			_, err := db.TryStore(store.Config{})
			migrated <- err
		}()
		testdb.Await(t, "the migration waits", func() bool {
			return db.Count(map[string]string{
				testdb.Postgres: "pg_stat_activity WHERE application_name = current_schema() AND wait_event_type = 'Lock'",
				testdb.MySQL:    "information_schema.processlist WHERE db = DATABASE() AND state LIKE '%metadata lock'",
			}[db.Kind]) > 0
		})
		db.MustExec("UPDATE dead_letter SET attempts = attempts + 1")
		require.NoError(t, backup.Rollback())
		require.NoError(t, <-migrated)
	}, testdb.Postgres, testdb.MySQL)
}

func TestAnUpgradeLeavesTheIndexOfALargeOutboxToTheOperator(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.Postgres)
	loadDump(t, db, 1)
	db.MustExec("ALTER TABLE outbox_message SET (fillfactor = 10)") // a page for each row
	db.MustExec(`INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload)
		SELECT 't', '', '', '', '', '{}', repeat('x', 500)::bytea FROM generate_series(1, 4200)`)
	st := db.Store(store.Config{})
	require.Zero(t, db.Count("pg_class WHERE oid = to_regclass('outbox_message_timer')"))
	box, err := outbox.New(st, outbox.Config{})
	require.NoError(t, err)
	require.NoError(t, st.InTx(t.Context(), func(ctx context.Context) error {
		timer := message.NewMessageWithContext(ctx, "A-1", nil)
		timer.Metadata.Set(oncemill.MetadataExecuteTime, "9000000000000")
		require.NoError(t, box.Publish("due", timer))
		cancelled, err := box.Cancel(ctx, "due", "A-1")
		require.True(t, cancelled)
		return err
	}))
}

// readLogs requires the sent log, the route and the history to be as they were stored.
func readLogs(t *testing.T, s shop) {
	stored := engine.Of(s.store).Tables()
	routes, err := stored.Routes.All(t.Context())
	require.NoError(t, err)
	require.Equal(t, []tables.Route{{Topic: topic, Broker: outbox.DefaultBroker}}, routes)
	report, err := reconcile.Run(t.Context(), s.store, reconcile.Config{Topic: topic, Since: 100 * 365 * 24 * time.Hour})
	require.NoError(t, err)
	require.EqualValues(t, 1, report.Sent)
	require.Equal(t, 1, s.Count("oncemill_history WHERE kind = ? AND biz_id = ?", []byte(tables.HistoryParked), []byte("dead")))
}

func workWith(t *testing.T, s shop) {
	ctx := t.Context()
	s.deliver(stored("applied"), nil)
	s.deliver(stored("dead"), oncemill.Permanent(errStillBroken))
	require.Empty(t, s.Ledger())
	letters, err := s.store.DeadLetters(ctx, store.Filter{})
	require.NoError(t, err)
	require.Len(t, letters, 1, "the stored letter and the repeat must be one, and the record must match its payload")
	require.True(t, stored("dead").Equals(letters[0].Message))
	require.Equal(t, "failed", letters[0].Reason)

	parked, err := s.box.Parked(ctx, store.Filter{})
	require.NoError(t, err)
	require.Len(t, parked, 1)
	require.Equal(t, "too large", parked[0].Error)
	require.NoError(t, s.box.Retry(ctx, parked[0].ID))
	require.NoError(t, s.store.Replay(ctx, letters[0].ID))

	sent := make(chan *message.Message, 8)
	defer s.relay(func(msg *message.Message) error { sent <- msg.Copy(); return nil })()
	for range 3 {
		msg := <-sent
		want := stored(msg.Metadata[oncemill.MetadataBizID])
		require.Equal(t, []any{want.UUID, want.Payload, want.Metadata["note"]}, []any{msg.UUID, msg.Payload, msg.Metadata["note"]})
		s.deliver(msg, nil)
	}
	require.Equal(t, testdb.Once("dead", "parked", "pending"), s.Ledger())
	require.Zero(t, s.Count("dead_letter"))
	testdb.Await(t, "only the delayed row is left", func() bool { return s.stats() == outbox.Stats{Delayed: 1} })
}

// finishWaiting requires the stored waiting row to reach its handler as it first did.
func finishWaiting(t *testing.T, s shop) {
	require.Equal(t, 1, s.Count("consumer"))
	require.Equal(t, 1, s.Count("waiting_message WHERE key_hash = ?", tables.KeyHash("waiting")), "later messages of its key must find it")
	seen := make(chan *message.Message, 1)
	defer s.consume(func(msg *message.Message) error {
		seen <- msg
		return s.Effect(msg.Context(), msg.Metadata[oncemill.MetadataBizID])
	})()
	testdb.Await(t, "the waiting row is applied", func() bool { return s.Count("waiting_message") == 0 })
	require.Equal(t, testdb.Once("dead", "parked", "pending", "waiting"), s.Ledger())
	msg := <-seen
	require.True(t, stored("waiting").Equals(msg))
	delivery, _ := oncemill.DeliveryFrom(msg.Context())
	require.NotZero(t, delivery.Time)
	require.Equal(t, oncemill.Delivery{Topic: topic, Offset: 0, Count: 1, Time: delivery.Time}, delivery)
}

// A build for version 1 reads only the row "version", and knows none of the later columns.
func TestABuildForVersion1RunsBesideThisOne(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := openShop(t, db)
		require.Equal(t, 1, db.Count("oncemill_meta WHERE name = 'version' AND value = 1"))
		text, err := os.ReadFile(dumpPath(1, db.Kind))
		require.NoError(t, err)
		for statement := range strings.SplitSeq(strings.TrimSuffix(string(text), ";\n"), ";\n") {
			if strings.Contains(statement, "INSERT INTO") && !strings.Contains(statement, "oncemill_meta") {
				db.MustExec(statement)
			}
		}
		workWith(t, s)
	})
}

func TestAStoredErrorStillMarksAnEarlyCommit(t *testing.T) {
	const released = "a COMMIT or DDL in the handler committed its record and the writes so far"
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := openShop(t, db)
		s.deliver(stored("early"), oncemill.Permanent(errors.New(released)))
		s.deliver(stored("early"), nil)
		letters, err := s.store.DeadLetters(t.Context(), store.Filter{})
		require.NoError(t, err)
		require.Len(t, letters, 1)
		require.ErrorContains(t, s.store.Replay(t.Context(), letters[0].ID), "its replay would be skipped")
	})
}

const topic = "orders"

var errStillBroken = errors.New("still broken")

// stored is a message in the dumps, so it can never change.
func stored(bizID string) *message.Message {
	msg := message.NewMessage("uuid-"+bizID, []byte("\x00\xff"+bizID))
	msg.Metadata = message.Metadata{"bizId": bizID, "bizType": "order", "key": bizID, "note": "订单"}
	if bizID == "pending" {
		msg.Metadata["note"] = "\xff"
	}
	return msg
}

type shop struct {
	*testdb.DB
	t     *testing.T
	store *store.Store
	box   *outbox.Outbox
	guard *middleware.Guard
}

func openShop(t *testing.T, db *testdb.DB) shop {
	st := db.Store(store.Config{})
	box, err := outbox.New(st, outbox.Config{})
	require.NoError(t, err)
	guard, err := middleware.NewGuard(st, middleware.Config{Consumers: map[string]string{"": "stock"}, ParkMismatches: true})
	require.NoError(t, err)
	return shop{db, t, st, box, guard}
}

// deliver runs a handler that fails with failure, or else makes a ledger entry.
func (s shop) deliver(msg *message.Message, failure error) {
	msg.SetContext(oncemill.WithDelivery(s.t.Context(), oncemill.Delivery{Topic: topic, Partition: "3", Offset: 7}))
	_, err := s.guard.Stack(func(msg *message.Message) ([]*message.Message, error) {
		return nil, errors.Join(failure, s.Effect(msg.Context(), msg.Metadata[oncemill.MetadataBizID]))
	})(msg)
	require.NoError(s.t, err)
}

// consume runs handler behind a broker that holds msgs, until stop is called.
func (s shop) consume(handler message.NoPublishHandlerFunc, msgs ...*message.Message) (stop func()) {
	broker, err := adapters.Open(s.t.Context(), adapters.Config{URL: "memory://"}, memory.Driver())
	require.NoError(s.t, err)
	require.NoError(s.t, broker.Publisher().Publish(topic, msgs...))
	guard, err := middleware.NewGuard(s.Store(store.Config{}), middleware.Config{}) // a store of its own, as in another process
	require.NoError(s.t, err)
	stopRouter := runRouter(s.t, guard, topic, broker.Subscriber("stock"), handler)
	return func() {
		stopRouter()
		require.NoError(s.t, broker.Close())
	}
}

// runRouter returns once the consumer stock has subscribed.
func runRouter(t *testing.T, guard *middleware.Guard, topic string, sub message.Subscriber, handler message.NoPublishHandlerFunc) (stop func()) {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	guard.Install(router)
	router.AddConsumerHandler("stock", topic, sub, handler)
	done := make(chan error, 1)
	go func() { done <- router.Run(t.Context()) }()
	select {
	case <-router.Running():
	case err := <-done:
		t.Fatal(err)
	}
	return func() { require.NoError(t, errors.Join(router.Close(), <-done)) }
}

func (s shop) stats() outbox.Stats {
	stats, err := s.box.Stats(s.t.Context())
	require.NoError(s.t, err)
	return stats
}

type publisher func(*message.Message) error

func (p publisher) Publish(_ string, msgs ...*message.Message) (err error) {
	for _, msg := range msgs {
		err = errors.Join(err, p(msg))
	}
	return err
}

func (publisher) Close() error { return nil }

func (s shop) relay(p publisher) (stop func()) {
	relay, err := outbox.NewRelay(s.box, p, outbox.RelayConfig{})
	require.NoError(s.t, err)
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan error, 1)
	go func() { done <- relay.Run(ctx) }()
	return func() {
		cancel()
		require.NoError(s.t, <-done)
	}
}
