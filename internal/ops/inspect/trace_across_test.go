package inspect_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func background(t *testing.T, run func(context.Context) error) {
	ended := make(chan error, 1)
	go func() { ended <- run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
}

// relayed returns the outbox of s, with a relay that runs until the test ends.
func relayed(t *testing.T, s seed.Store, broker *adapters.Broker) *outbox.Outbox {
	box, err := outbox.New(s.Store, outbox.Config{})
	require.NoError(t, err)
	relay, err := outbox.NewRelay(box, broker.Publisher(), outbox.RelayConfig{})
	require.NoError(t, err)
	background(t, relay.Run)
	return box
}

// steps lists the states of one consumer, or of the producers of a topic.
func steps(trace inspect.Trace, consumer, topic string) (states []string) {
	for _, e := range trace.Timeline {
		if string(e.Consumer) == consumer && (consumer != "" || string(e.Topic) == topic) {
			states = append(states, strings.TrimSpace(string(e.State)+" "+string(e.Actor)+string(e.Error)))
		}
	}
	return states
}

func summary(trace inspect.Trace) (lines []string) {
	for _, j := range trace.Messages {
		line := fmt.Sprintf("%d %s %s", j.Depth, j.Topic, j.State)
		for _, o := range j.Consumers {
			line += fmt.Sprintf(", %s %s%s", o.Consumer, o.State, o.Remark())
		}
		lines = append(lines, line)
	}
	return lines
}

// An order goes from a shop to a warehouse, where one handler sends on a parcel under an id of
// its own, a second sends on a label with a derived id, and a third keeps failing.
func TestTraceAcrossServices(t *testing.T) {
	each(t, func(t *testing.T, db *testdb.DB, warehouse seed.Store, view inspect.Store) {
		shopDB := testdb.New(t, testdb.SQLite)
		ctx, shop := store.WithActor(t.Context(), "ann"), seed.New(t, shopDB, store.Config{})
		broker, err := adapters.Open(ctx, adapters.Config{URL: "memory://"}, memory.Driver())
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, broker.Close()) })
		for group, topic := range map[string]string{"pack": "orders", "mail": "orders", "print": "parcels", "none": "labels"} {
			require.NoError(t, broker.Declare(ctx, topic, group))
		}
		guard, err := middleware.NewGuard(warehouse.Store, middleware.Config{Outbox: relayed(t, warehouse, broker)})
		require.NoError(t, err)
		router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
		require.NoError(t, err)
		router.AddMiddleware(guard.Stack)
		router.AddHandler("pack", "orders", broker.Subscriber("pack"), "parcels", broker.Publisher(), func(*message.Message) ([]*message.Message, error) {
			return []*message.Message{message.NewMessage("", []byte(`{"bizId":"P-7"}`))}, nil
		})
		router.AddHandler("print", "parcels", broker.Subscriber("print"), "labels", broker.Publisher(), func(*message.Message) ([]*message.Message, error) {
			return []*message.Message{message.NewMessage("", []byte("label"))}, nil
		})
		var tries atomic.Int64
		router.AddConsumerHandler("mail", "orders", broker.Subscriber("mail"), func(*message.Message) error {
			if n := tries.Add(1); n > 1 {
				return oncemill.Permanent(fmt.Errorf("try %d", n))
			}
			return oncemill.RetryAfter(errors.New("try 1"), time.Hour)
		})
		background(t, router.Run)
		require.NoError(t, warehouse.Engine.Tables().Consumers.Add(ctx, tables.Consumer{Name: "audit", Topic: "orders"}))
		_, err = consumers.SetPaused(ctx, warehouse.Engine, "audit", true)
		require.NoError(t, err)
		warehouse.Applied(oncemill.Key{Consumer: "unrelated", BizType: "pallet", BizID: "P-7"})
		shop.Pending(seed.Message{BizID: "ORD-1", Topic: "orders", Payload: "{}"})
		relayed(t, shop, broker)

		sources := []inspect.Source{{Label: "shop", Store: inspect.Of(shop.Engine)}, {Label: "warehouse", Store: view}}
		var trace inspect.Trace
		read := func(depth int) {
			trace, err = inspect.TraceAcross(ctx, sources, "ORD-1", inspect.TraceOptions{Depth: depth, Quick: true})
			require.NoError(t, err)
			require.True(t, slices.IsSortedFunc(trace.Timeline, func(a, b inspect.Event) int { return a.Time.Compare(b.Time) }))
		}
		awaitMail := func(want ...string) {
			testdb.Await(t, fmt.Sprint(want), func() bool {
				read(2)
				return slices.Equal(steps(trace, "mail", ""), want) && slices.Equal(steps(trace, "", "labels"), []string{"written", "sent"})
			})
		}
		act := func(action kept.Action) {
			i := slices.IndexFunc(trace.Events, func(e inspect.Event) bool { return e.Ref.ID != 0 })
			require.NoError(t, kept.Of(warehouse.Engine).Do(ctx, action, trace.Events[i].Ref))
		}
		awaitMail("failed try 1", "retrying try 1")
		act(kept.RunNow)
		awaitMail("failed try 1", "run-by-hand ann", "dead try 2")
		act(kept.Replay)
		awaitMail("failed try 1", "run-by-hand ann", "gave-up try 2", "replayed ann", "dead try 3")
		letter := trace.Events[len(trace.Events)-1]
		replayed := trace.Timeline[slices.IndexFunc(trace.Timeline, func(e inspect.Event) bool { return e.State == inspect.Replayed })]
		assert.False(t, letter.Time.Before(replayed.Time), "the letter's own time is that of its last failure")
		act(kept.Discard)
		awaitMail("failed try 1", "run-by-hand ann", "gave-up try 2", "replayed ann", "gave-up try 3", "discarded ann")

		assert.Equal(t, []string{
			"0 orders sent, audit not-seen (the consumer is paused), mail discarded by ann, pack applied", "1 parcels sent, print applied", "2 labels sent",
		}, summary(trace))
		assert.Equal(t, []string{"paused ann"}, steps(trace, "audit", ""))
		assert.False(t, trace.MoreOutputs)
		chain := func() (states []string) {
			for _, e := range trace.Timeline {
				if e.Consumer == "" || e.State == inspect.Applied {
					states = append(states, string(e.State))
				}
				if e.State == inspect.Written && e.Topic == "labels" {
					assert.Equal(t, &inspect.Input{Consumer: "print", BizID: "P-7"}, e.OutputOf)
				}
			}
			return states
		}
		causal := []string{"written", "sent", "applied", "written", "sent", "applied", "written", "sent"}
		assert.Equal(t, causal, chain())

		// The warehouse's clock was a minute behind.
		warehouse.Backdate(shard(warehouse, "ORD-1"), "ORD-1", time.Now().Add(-time.Minute))
		db.MustExec("UPDATE x_outbox_sent SET written_at = written_at - 60000, sent_at = sent_at - 60000")
		read(2)
		assert.Equal(t, causal, chain())

		// The first send was lost, and the second is stored just after its message was applied.
		shopDB.MustExec(`INSERT INTO outbox_sent (topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, sent_at)
			SELECT topic, message_id, biz_id, biz_type, msg_key, metadata, payload, content, size_bytes, broker, written_at, written_at FROM outbox_sent`)
		appliedAt := time.Now()
		warehouse.Backdate(shard(warehouse, "ORD-1"), "ORD-1", appliedAt)
		shopDB.MustExec("UPDATE outbox_sent SET sent_at = ? WHERE id = 1", appliedAt.UnixMilli()+50)
		read(2)
		assert.Equal(t, []string{"written", "sent", "sent", "applied"}, chain()[:4])

		read(1)
		assert.Len(t, trace.Messages, 2)
		assert.True(t, trace.MoreOutputs)
	})
}

func TestTraceGoesOnWithoutADatabaseThatHangs(t *testing.T) {
	t.Parallel()
	proxy, via := testenv.Proxy(t, testdb.New(t, testdb.Postgres).URL)
	hung, well := seed.New(t, testdb.Open(t, via), store.Config{}), seed.New(t, testdb.New(t, testdb.SQLite), store.Config{})
	well.Applied(key("stock", "A"))
	proxy.Stall()
	defer proxy.Cut()
	trace, err := inspect.TraceAcross(t.Context(), []inspect.Source{{Label: "hung", Store: inspect.Of(hung.Engine)}, {Label: "well", Store: inspect.Of(well.Engine)}},
		"A", inspect.TraceOptions{Patience: 2 * time.Second})
	require.NoError(t, err)
	assert.Contains(t, trace.Databases[0].Error, "did not answer within 2s")
	assert.Equal(t, []string{"applied"}, steps(trace, "stock", ""))
}

func TestTraceMakesUpForAClockThatIsWrongNow(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	right := seed.New(t, testdb.New(t, testdb.SQLite), store.Config{})
	right.Applied(key("first", "A"))
	slow, err := store.New(engine.Simulate(t.Context(), new(engine.Simulation)), db.DB, db.Dialect, store.Config{})
	require.NoError(t, err)
	db.MustExec("UPDATE oncetest_clock SET now = now - ?", (5 * time.Hour).Milliseconds())
	_, err = slow.Once(t.Context(), key("second", "A"), func(context.Context) error { return nil })
	require.NoError(t, err)
	db.MustExec("UPDATE idempotent_record SET created_at = (SELECT now FROM oncetest_clock)")
	slowClock := inspect.Of(engine.Of(slow))
	trace, err := inspect.TraceAcross(t.Context(), []inspect.Source{{Label: "right", Store: inspect.Of(right.Engine)}, {Label: "slow", Store: slowClock}}, "A", inspect.TraceOptions{})
	require.NoError(t, err)
	assert.InDelta(t, -5*3600, trace.Databases[1].ClockAheadSeconds, 30)
	require.Len(t, trace.Timeline, 2)
	assert.EqualValues(t, "second", trace.Timeline[1].Consumer)
	assert.Equal(t, trace.Events[0].Time, trace.Timeline[1].StoredTime)
}

func TestAnUnknownIDOffersNearMatches(t *testing.T) {
	each(t, func(t *testing.T, _ *testdb.DB, s seed.Store, view inspect.Store) {
		s.Applied(key("stock", "ORD-ab1"))
		s.Pending(seed.Message{BizID: "Ord-AB1", Topic: "orders"})
		s.Waiting(seed.Message{Consumer: "stock", BizID: "ord-ab1 "}, tables.Retry{})
		s.Leased(seed.Message{Consumer: "charge", BizID: "ORD-AB1"}, time.Hour)
		require.NoError(t, kept.Of(s.Engine).Do(t.Context(), kept.Discard, s.Dead(seed.Message{Consumer: "stock", BizID: "ord-ab1"})))
		s.Applied(key("stock", "ord-ab2"))

		trace, err := view.Trace(t.Context(), " ord-Ab1\n")
		require.NoError(t, err)
		assert.Empty(t, trace.Timeline)
		assert.ElementsMatch(t, []display.Text{"ORD-ab1", "Ord-AB1", "ord-ab1 ", "ORD-AB1", "ord-ab1"}, trace.Near)
		assert.Contains(t, trace.Hints[0], "No relay has kept a sent log in this database")
	})
}

func TestADiscardedMismatchShowsBesideWhatWasApplied(t *testing.T) {
	t.Parallel()
	s := seed.New(t, testdb.New(t, testdb.SQLite), store.Config{})
	s.Applied(key("stock", "A"))
	s.Backdate(s.Layout.RecordsOf("A"), "A", time.Now().Add(-time.Minute))
	require.NoError(t, kept.Of(s.Engine).Do(tables.WithActor(t.Context(), "ann"), kept.Discard, s.Dead(seed.Message{Consumer: "stock", BizID: "A"})))
	trace, err := inspect.Of(s.Engine).Trace(t.Context(), "A")
	require.NoError(t, err)
	assert.Contains(t, summary(trace)[0], "stock applied (another message with this key was discarded by ann)")
}

func TestAQuickTraceScansNothingLarge(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.Postgres)
	s := seed.New(t, db, store.Config{})
	m := seed.Message{BizID: "A", Topic: "orders", Error: "refused"}
	s.Pending(m)
	s.Pending(m)
	db.MustExec("UPDATE outbox_message SET msg_key = 'its own' WHERE id = 2")
	db.MustExec(`INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload)
		SELECT '', '', '', '', '', '', '' FROM generate_series(1, ` + fmt.Sprint(tables.OutboxWindow) + `)`)
	records := []tables.StoredRecord{{Record: tables.Record{Key: key("stock", "A")}, Token: 1}}
	for i := range tables.MaxPrefixes + 1 {
		records = append(records, tables.StoredRecord{Record: tables.Record{Key: key(fmt.Sprint("a", i), "B")}, Token: 1})
	}
	copyRecords(t, s, records...)
	require.NoError(t, s.Engine.Tables().Consumers.Add(t.Context(), tables.Consumer{Name: "stock", Topic: "orders"}))

	for quick, want := range map[bool]struct{ events, gaps int }{true: {2, 2}, false: {3, 0}} {
		trace, err := inspect.TraceAcross(t.Context(), []inspect.Source{{Store: inspect.Of(s.Engine)}}, "A", inspect.TraceOptions{Quick: quick})
		require.NoError(t, err)
		assert.Len(t, trace.Events, want.events)
		assert.Len(t, trace.Databases[0].Gaps, want.gaps)
	}
}
