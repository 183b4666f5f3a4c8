package reconcile

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/store"
)

// Pages of three put the rows of one operation both in one page and in several.
func init() { pageRows = 3 }

const topic = "orders"

// fixture is a producer, and consumers in a database of another kind, with shards and a prefix.
type fixture struct {
	t                      *testing.T
	producerDB, consumerDB *testdb.DB
	producer, consumers    seed.Store
	now                    time.Time
}

// The cases share their tables, which take long to make.
func TestAcrossKindsOfDatabase(t *testing.T) {
	t.Parallel()
	kinds := []string{testdb.SQLite, testdb.Postgres, testdb.MySQL}
	for i, kind := range kinds {
		other := kinds[(i+1)%len(kinds)]
		t.Run(kind+" to "+other, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, kind, other)
			for _, c := range []struct {
				name string
				test func(*testing.T, fixture)
			}{
				{"every verdict", everyVerdict}, {"resending", resending},
				{"one process does each round", oneProcessForEachRound}, {"a pruner that notes nothing", prunerThatNotesNothing},
			} {
				t.Log(c.name)
				c.test(t, f)
				f.empty()
			}
		})
	}
}

func newFixture(t *testing.T, producer, consumer string) fixture {
	f := fixture{t: t, producerDB: testdb.New(t, producer), consumerDB: testdb.New(t, consumer), now: time.Now().Truncate(time.Millisecond).UTC()}
	f.producer, f.consumers = seed.New(t, f.producerDB, store.Config{}), seed.New(t, f.consumerDB, store.Config{TablePrefix: "c_", Shards: 2})
	return f
}

func (f fixture) empty() {
	for _, table := range []string{"outbox_sent", "outbox_message", "outbox_reconciliation"} {
		f.producerDB.MustExec("DELETE FROM " + table)
	}
	for _, table := range []string{"consumer", "dead_letter", "waiting_message", "oncemill_meta WHERE name = 'pruned_before'"} {
		f.consumerDB.MustExec("DELETE FROM c_" + table)
	}
}

func (f fixture) register(c tables.Consumer) {
	c.Topic, c.Group = topic, "group-"+c.Name
	require.NoError(f.t, f.consumers.Engine.Tables().Consumers.Add(f.t.Context(), c))
}

func (f fixture) sent(ago time.Duration, ids ...string) {
	for _, id := range ids {
		f.producer.Logged(seed.Message{Topic: topic, BizID: id, Payload: "of " + id}, f.now.Add(-ago), tables.SentWhole)
	}
}

func (f fixture) applied(consumer string, ids ...string) {
	for _, id := range ids {
		f.consumers.Applied(oncemill.Key{Consumer: consumer, BizType: "order", BizID: id})
	}
}

// run also returns the missing messages.
func (f fixture) run(req Request) (report Report, lost []Message) {
	f.t.Helper()
	req.Topic, req.OnMissing = topic, func(m Message) error { lost = append(lost, m); return nil }
	report, err := Run(f.t.Context(), f.producer.Engine, []*engine.Engine{f.consumers.Engine}, req)
	require.NoError(f.t, err)
	require.NoError(f.t, report.NotStored)
	return report, lost
}

func idsOf(lost []Message) (ids []string) {
	for _, m := range lost {
		ids = append(ids, m.Key.BizID)
	}
	return ids
}

func (f fixture) stored() tables.Reconciliation {
	rows, err := f.producer.Engine.Tables().Reconciliations.All(f.t.Context())
	require.NoError(f.t, err)
	require.Len(f.t, rows, 1)
	return rows[0]
}

func everyVerdict(t *testing.T, f fixture) {
	const day = 24 * time.Hour
	f.register(tables.Consumer{Name: "stock", BeganAt: f.now.Add(-20 * day)})
	f.sent(30*day, "before")
	f.sent(10*day, "pruned", "archived")
	f.applied("stock", "pruned")
	f.consumers.Backdate(f.consumers.Layout.RecordsOf("pruned"), "pruned", f.now.Add(-10*day))
	_, err := f.consumers.Prune(t.Context(), store.Retention{Age: 5 * day})
	require.NoError(t, err)
	f.applied("stock", "archived")
	f.consumers.Backdate(f.consumers.Layout.RecordsOf("archived"), "archived", f.now.Add(-10*day))
	_, err = f.consumers.Prune(t.Context(), store.Retention{Age: 6 * day, Archive: true})
	require.NoError(t, err)

	f.sent(3*time.Hour, "lost", "twice", "twice", "waiting", "dead", "discarded", "merged", "another's", "\xff\x00")
	f.sent(2*time.Hour, "twice", "applied")
	f.sent(time.Second, "recent", "lost") // a resend does not make it too recent
	f.applied("stock", "twice", "applied", "\xff\x00", "in payload", "in large payload")
	f.applied("mail", "another's")
	f.consumers.Dead(seed.Message{Consumer: "mail", BizID: "another's"})
	f.consumers.Waiting(seed.Message{Consumer: "stock", BizID: "waiting"}, tables.Retry{Pause: time.Hour})
	f.consumers.Replaying(f.consumers.Dead(seed.Message{Consumer: "stock", BizID: "dead"}))
	require.NoError(t, kept.Of(f.consumers.Engine).Do(t.Context(), kept.Discard, f.consumers.Dead(seed.Message{Consumer: "stock", BizID: "discarded"})))
	f.register(tables.Consumer{Name: "old"})
	f.applied("old", "merged")
	f.consumerDB.MustExec("UPDATE c_consumer SET state = ?, merged_into = ? WHERE name = ?", []byte(tables.ConsumerMoving), []byte("stock"), []byte("old"))

	logged := func(m seed.Message, content tables.SentContent) {
		m.Topic = topic
		f.producer.Logged(m, f.now.Add(-time.Hour), content)
	}
	// Two tasks for one id are two operations.
	due := f.now.Add(-time.Hour).UnixMilli()
	for _, at := range []int64{due, due - 1} {
		logged(seed.Message{BizID: "timer", Metadata: message.Metadata{oncemill.MetadataExecuteTime: strconv.FormatInt(at, 10)}}, tables.SentWhole)
	}
	f.consumers.Applied(oncemill.Key{Consumer: "stock", BizType: "order", BizID: "timer", ExecuteTime: due})
	logged(seed.Message{Payload: `{"bizId":"in payload"}`}, tables.SentWhole)
	logged(seed.Message{Payload: `{"bizId":"in large payload"}` + strings.Repeat(" ", 10_000)}, tables.SentWhole)
	logged(seed.Message{}, tables.SentIDs)
	replay := wire.Replay{Key: oncemill.Key{Consumer: "mail", BizID: "replay"}, Topic: topic, Letter: []byte{1}}
	logged(seed.Message{BizID: "replay", Metadata: message.Metadata{wire.MetadataReplay: replay.Encode()}}, tables.SentWhole)
	f.producer.Logged(seed.Message{Topic: "other", BizID: "applied"}, f.now.Add(-4*time.Hour), tables.SentWhole)

	rows := 0
	report, lost := f.run(Request{Grace: 10 * time.Minute, Progress: func(n int) { rows += n }})
	assert.Equal(t, []Consumer{{
		Name: "stock", Group: "group-stock", OldestMissing: f.now.Add(-3 * time.Hour),
		Counts: Counts{Applied: 8, Waiting: 1, Dead: 1, Discarded: 1, TooRecent: 1, PastRetention: 1, BeforeStart: 1, Unidentified: 1, Missing: 3},
	}}, report.Consumers)
	assert.Equal(t, []int64{18, 8, 3, 1, 22}, []int64{report.Sent, report.Applied, report.Missing, report.Replays, int64(rows)})
	require.Equal(t, []string{"lost", "another's", "timer"}, idsOf(lost))
	assert.Equal(t, JustSent, lost[0].Hindrance)
	assert.Equal(t, due-1, lost[2].Key.ExecuteTime)
	assert.Contains(t, report.LogGap(), "no relay")

	// An operation that began before the span is in it by its later row.
	report, lost = f.run(Request{From: f.now.Add(-time.Minute), Grace: 10 * time.Minute})
	assert.EqualValues(t, 2, report.Sent)
	assert.Equal(t, []string{"lost"}, idsOf(lost))
}

func resending(t *testing.T, f fixture) {
	f.register(tables.Consumer{Name: "stock"})
	f.register(tables.Consumer{Name: "sms", MarksLast: 5 * time.Hour})
	f.sent(6*time.Hour, "mark gone")
	f.sent(2*time.Hour, "b", "a", "marked", "b", "c")
	terms := tables.LeaseTerms{Holder: 1, TTL: time.Hour, Retention: time.Hour}
	key := oncemill.Key{Consumer: "sms", BizType: "order", BizID: "marked"}
	digest, leases := wire.Digest(key), f.consumers.Engine.Tables().Leases
	terms.EntryKey = digest[:]
	require.NoError(t, leases.Add(t.Context(), key, terms))
	_, err := leases.Finish(t.Context(), terms, []byte{1})
	require.NoError(t, err)
	f.applied("stock", "marked")
	at := f.now.Add(-time.Hour)
	f.producer.Logged(seed.Message{Topic: topic, BizID: "erased"}, at, tables.SentErased)
	f.producer.Logged(seed.Message{Topic: topic, BizID: "ids"}, at, tables.SentIDs)
	f.producer.Logged(seed.Message{Topic: topic, Payload: `{"bizId":"d"}`, Metadata: message.Metadata{"x": "y"}}, at, tables.SentWhole)

	report, lost := f.run(Request{Resend: true, Consumers: []string{"stock"}})
	assert.Equal(t, []string{"mark gone", "b", "a", "c", "erased", "ids", "d"}, idsOf(lost))
	assert.Equal(t, map[Hindrance]int64{WouldDouble: 1, Erased: 1, OnlyIDs: 1}, report.Hindered)
	assert.EqualValues(t, 4, report.Resent)
	assert.Equal(t, "sms", report.Others[0].Name)

	report, lost = f.run(Request{Resend: true})
	assert.Equal(t, Counts{Applied: 1, PastRetention: 1, Missing: 6}, report.Consumers[0].Counts)
	assert.Equal(t, []string{"sms", "stock"}, lost[1].Consumers)
	assert.EqualValues(t, 4, report.Hindered[InOutbox])
	assert.Zero(t, report.Resent)

	rows, err := f.producer.Engine.Tables().Outbox.All(t.Context())
	require.NoError(t, err)
	var got []string
	for _, r := range rows {
		got = append(got, strings.Join([]string{r.Topic, r.MessageID, r.BizID, r.BizType, r.OrderingKey, string(r.Metadata), string(r.Payload)}, " "))
	}
	assert.Equal(t, []string{
		"orders m-b b order key-b {} of b", "orders m-a a order key-a {} of a", "orders m-c c order key-c {} of c",
		`orders m- d order key- {"x":"y"} {"bizId":"d"}`,
	}, got)
	stats, err := f.producer.Engine.Tables().Outbox.Stats(t.Context())
	require.NoError(t, err)
	assert.InDelta(t, 2, stats.OldestDue.Hours(), 0.1, "a copy keeps its age, by which pruning is judged")
}

func prunerThatNotesNothing(t *testing.T, f fixture) {
	f.register(tables.Consumer{Name: "stock"})
	var ids []string
	for i := 0; len(ids) < 4; i++ {
		if id := strconv.Itoa(i); f.consumers.Layout.Shard(id) == 0 {
			ids = append(ids, id)
		}
	}
	spared, gone, oldest, lost := ids[0], ids[1], ids[2], ids[3]
	for i, id := range ids {
		f.sent(time.Duration(5-i)*time.Hour, id)
	}
	f.applied("stock", spared, oldest)
	f.consumers.Dead(seed.Message{Consumer: "stock", BizID: spared})
	f.consumers.Backdate(f.consumers.Layout.Records[0].Name, spared, f.now.Add(-5*time.Hour))
	f.consumers.Backdate(f.consumers.Layout.Records[0].Name, oldest, f.now.Add(-3*time.Hour))

	_, found := f.run(Request{})
	assert.Equal(t, []string{gone, lost}, idsOf(found))
	f.consumerDB.MustExec("DELETE FROM c_oncemill_meta WHERE name = 'created_as'")
	report, found := f.run(Request{})
	assert.Equal(t, []string{lost}, idsOf(found))
	assert.EqualValues(t, 1, report.Consumers[0].PastRetention)
}

func TestAFindingStaysUntilARunHasLookedAtAllOfIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testdb.SQLite, testdb.SQLite)
	f.register(tables.Consumer{Name: "stock"})
	f.sent(3*time.Hour, "a")
	f.sent(time.Hour, "b")
	f.run(Request{})
	assert.EqualValues(t, 2, f.stored().Missing)

	f.applied("stock", "a")
	for _, narrower := range []Request{{From: f.now.Add(-time.Minute)}, {To: f.now.Add(-2 * time.Hour)}, {Grace: 2 * time.Hour}, {From: f.now.Add(-2 * time.Hour)}} {
		f.run(narrower)
		assert.EqualValues(t, 2, f.stored().Missing)
		assert.Equal(t, f.now.Add(-3*time.Hour), f.stored().MissingSince)
	}
	f.applied("stock", "b")
	f.run(Request{From: f.now.Add(-4 * time.Hour), Grace: 2 * time.Hour})
	assert.Zero(t, f.stored().Missing)
	assert.EqualValues(t, 2, f.stored().Applied)
}

func TestAFindingThatHasLeftTheLogStaysUntilItIsDismissed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testdb.SQLite, testdb.SQLite)
	f.register(tables.Consumer{Name: "stock"})
	f.sent(3*time.Hour, "lost")
	f.run(Request{})
	f.producerDB.MustExec("DELETE FROM outbox_sent")
	f.run(Request{})
	f.sent(time.Hour, "later")
	f.applied("stock", "later")
	f.run(Request{})
	assert.EqualValues(t, 1, f.stored().Missing)
	f.run(Request{Dismiss: true})
	assert.Zero(t, f.stored().Missing)
}

func TestANamesakeInAnotherServiceClearsNoFinding(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testdb.SQLite, testdb.SQLite)
	healthy := f
	healthy.consumers = f.producer
	f.register(tables.Consumer{Name: "reserve", Service: "stock"})
	healthy.register(tables.Consumer{Name: "reserve", Service: "seats"})
	f.sent(time.Hour, "a")
	healthy.applied("reserve", "a")
	f.run(Request{})
	healthy.run(Request{})
	assert.Equal(t, 1, f.producerDB.Count("outbox_reconciliation WHERE missing = 1"))

	var missedBy []string
	_, err := Run(t.Context(), f.producer.Engine, []*engine.Engine{f.consumers.Engine, f.producer.Engine},
		Request{Topic: topic, OnMissing: func(m Message) error { missedBy = m.Consumers; return nil }})
	require.NoError(t, err)
	assert.Equal(t, []string{"reserve (stock)"}, missedBy)
}

func TestNothingToCheckIsNoSuccess(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testdb.SQLite, testdb.SQLite)
	dbs := []*engine.Engine{f.consumers.Engine}
	_, err := Run(t.Context(), f.producer.Engine, dbs, Request{Topic: topic})
	require.ErrorIs(t, err, ErrNoConsumer)
	f.register(tables.Consumer{Name: "stock", Keying: tables.KeyedInRedis})
	_, err = Run(t.Context(), f.producer.Engine, dbs, Request{Topic: topic, Consumers: []string{"stok"}})
	require.ErrorIs(t, err, ErrNoConsumer)
	assert.ErrorContains(t, err, "which has stock")

	report, _ := f.run(Request{})
	assert.Contains(t, strings.Join(report.Warnings(), "\n"), "nothing was checked")
	f.sent(time.Hour, "a")
	report, _ = f.run(Request{})
	assert.Contains(t, report.Consumers[0].Unreconcilable, "Redis")
	assert.Equal(t, []int64{1, 0, 0}, []int64{report.Sent, report.Applied, report.Missing})
	assert.Equal(t, tables.KeyedInRedis, f.stored().Keying)

	assert.Contains(t, Report{From: f.now.Add(-time.Hour), CheckedAt: f.now, LogCompleteFrom: f.now}.LogGap(), "complete only from")
	assert.Contains(t, Report{CheckedAt: f.now, LogCompleteFrom: f.now.Add(time.Hour)}.LogGap(), "switched off")
	assert.Empty(t, Report{From: f.now, CheckedAt: f.now, LogCompleteFrom: f.now}.LogGap())
}

func TestAMessageThatMovesDuringTheCheckIsNeverMissing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testdb.SQLite, testdb.Postgres)
	f.register(tables.Consumer{Name: "stock"})
	ctx, e := t.Context(), f.consumers.Engine
	var rows []tables.Ref
	for i := range 3 {
		f.sent(time.Hour, strconv.Itoa(i))
		rows = append(rows, f.consumers.Waiting(seed.Message{Consumer: "stock", BizID: strconv.Itoa(i)}, tables.Retry{Pause: time.Hour}))
	}
	// A lock stops the run at one table, and a message moves on before it is let go.
	for i, table := range []string{"c_waiting_message", "c_dead_letter", "c_oncemill_history"} {
		if table != "c_waiting_message" {
			require.NoError(t, kept.Of(e).Do(ctx, kept.ParkWaiting, rows[i]))
		}
		tx, err := f.consumerDB.BeginTx(ctx, nil)
		require.NoError(t, err)
		_, err = tx.ExecContext(ctx, "LOCK TABLE "+table)
		require.NoError(t, err)
		done := make(chan Report, 1)
		go func() {
			report, err := Run(ctx, f.producer.Engine, []*engine.Engine{e}, Request{Topic: topic})
			assert.NoError(t, err)
			done <- report
		}()
		testdb.Await(t, "the run waits", func() bool {
			return f.consumerDB.Count("pg_locks WHERE NOT granted AND relation = '"+table+"'::regclass") > 0
		})
		id := strconv.Itoa(i)
		f.applied("stock", id)
		for _, from := range []string{"c_waiting_message", "c_dead_letter"} {
			_, err = tx.ExecContext(ctx, "DELETE FROM "+from+" WHERE biz_id = $1", []byte(id))
			require.NoError(t, err)
		}
		require.NoError(t, tx.Commit())
		assert.Equal(t, Counts{Applied: int64(i + 1), Waiting: int64(2 - i)}, (<-done).Consumers[0].Counts, table)
	}
}

func oneProcessForEachRound(t *testing.T, f fixture) {
	f.register(tables.Consumer{Name: "stock", Intake: tables.IntakeFromStart})
	f.sent(time.Hour, "a")
	for _, name := range []string{topic, "unread"} {
		f.producerDB.MustExec("INSERT INTO outbox_route (topic, broker, previous, switched_at, moving_to, pause_token, paused_until) VALUES (?, ?, ?, 0, ?, 0, 0)",
			[]byte(name), []byte("default"), []byte{}, []byte{})
	}
	var lost []Message
	round := func(ctx context.Context, since time.Duration) {
		job := Job{Since: since, Interval: time.Hour}
		job.Resend, job.OnMissing = true, func(m Message) error { lost = append(lost, m); return nil }
		w := watcher{Job: job, producer: f.producer.Engine, consumerDBs: []*engine.Engine{f.consumers.Engine}, warned: map[string]string{}}
		w.round(ctx)
		assert.Empty(t, w.warned["topic "+topic])
	}
	round(t.Context(), 2*time.Hour)
	round(t.Context(), 2*time.Hour)
	require.Len(t, lost, 1)
	assert.Equal(t, NobodyToTake, lost[0].Hindrance)
	assert.EqualValues(t, 1, f.stored().Missing)

	// Another job has its own turns, and reaches back to the finding.
	f.applied("stock", "a")
	round(t.Context(), time.Minute)
	assert.Zero(t, f.stored().Missing)
}

func TestWhatWasAppliedUnderOtherKeysIsNotMissingAfterAChangeOfKeys(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testdb.SQLite, testdb.SQLite)
	f.sent(time.Hour, "a")
	for _, keying := range []tables.Keying{tables.KeyedByExtractor, tables.KeyedAsSent} {
		member := consumers.NewRegistry(f.consumers.Engine, consumers.Config{Keying: keying}).NewMember(consumers.Handler{Name: "stock", Topic: topic})
		require.NoError(t, member.Join(t.Context()))
		member.Close(t.Context())
	}
	report, _ := f.run(Request{})
	assert.Equal(t, Counts{BeforeStart: 1}, report.Consumers[0].Counts)
}

func TestLineageListsANameBeforeItsHeir(t *testing.T) {
	rows := []tables.Consumer{{Name: "c"}, {Name: "a", MergedInto: "b"}, {Name: "b", MergedInto: "c"}, {Name: "x"}}
	for _, row := range rows[:3] {
		assert.Equal(t, []string{"a", "b", "c"}, lineage(row.Name, rows))
	}
}
