package inspect_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestWaitingRowsAndLeasesAreTracedAndCounted(t *testing.T) {
	each(t, func(t *testing.T, _ *testdb.DB, s seed.Store, view inspect.Store) {
		ctx := t.Context()
		now, err := view.Now(ctx)
		require.NoError(t, err)
		order := func(bizID, key, cause string) seed.Message {
			return seed.Message{Consumer: awkward, BizID: bizID, Topic: "orders", Error: cause, Metadata: message.Metadata{oncemill.MetadataKey: key}}
		}
		s.Waiting(order("running", "r", "timeout"), tables.Retry{})
		s.Running(awkward)
		holder := s.Dead(order("holding", "h", "broken"))
		s.Holding(holder)
		s.Backdate(s.Layout.Waiting(), "holding", now.Add(-48*time.Hour))
		s.Backdate(s.Layout.Waiting(), "running", now.Add(-2*time.Hour))
		s.Waiting(order("held up", "h", ""), tables.Retry{Behind: true})
		first := s.Waiting(order(awkward, "a", awkward), tables.Retry{Pause: time.Hour, Attempts: 4})
		s.Waiting(order("behind", "a", ""), tables.Retry{Behind: true})
		s.Waiting(order("too-early", "e", "no row"), tables.Retry{Pause: time.Hour, Early: true})
		s.Waiting(seed.Message{Consumer: "mail", BizID: "ready"}, tables.Retry{Pause: -time.Hour})
		s.Replaying(s.Dead(order("replay", "p", "broken")))

		leases := s.Engine.Tables().Leases
		s.Leased(seed.Message{Consumer: "pay", BizID: "leased"}, time.Hour)
		s.Leased(seed.Message{Consumer: "pay", BizID: "lease-expired"}, -time.Hour)
		require.NoError(t, leases.Release(ctx, s.Leased(seed.Message{Consumer: "pay", BizID: "lease-released"}, time.Hour)))
		s.LeaseDone(seed.Message{Consumer: "pay", BizID: "lease-done"})

		event := func(bizID string) inspect.Event {
			trace, err := view.Trace(ctx, bizID)
			require.NoError(t, err)
			events := slices.DeleteFunc(trace.Events, func(e inspect.Event) bool { return e.Ref.Source == tables.FromConsumer })
			require.Len(t, events, 1, bizID)
			assert.NotEmpty(t, events[0].State.Meaning())
			return events[0]
		}
		for _, state := range []string{"running", "holding", "behind", "too-early", "ready", "replay", "leased", "lease-expired", "lease-released", "lease-done"} {
			assert.EqualValues(t, state, event(state).State)
		}
		retrying := event(awkward)
		assert.Equal(t, inspect.Event{
			Time: retrying.Time, NextTry: retrying.NextTry, State: inspect.Retrying, Ref: first, Consumer: awkward, BizType: "order",
			MessageID: "m-" + awkward, Topic: "orders", Attempts: 4, Error: awkward,
		}, retrying)
		assert.WithinDuration(t, retrying.Time.Add(time.Hour), retrying.NextTry, time.Second)
		assert.Equal(t, first, event("behind").Behind)
		assert.EqualValues(t, awkward, event("behind").BehindBizID)
		assert.Equal(t, holder, event("held up").Behind)
		assert.Equal(t, holder, event("holding").Letter)
		assert.WithinDuration(t, event("leased").Time.Add(time.Hour), event("leased").HeldUntil, time.Second)

		waits, err := view.Waits(ctx)
		require.NoError(t, err)
		assert.InDelta(t, 2, waits.Oldest().Hours(), 0.5, "a row that holds a key is no message")
		assert.InDelta(t, 1, waits.Overdue().Hours(), 0.5)
		for i := range waits.Consumers {
			waits.Consumers[i].OldestSeconds, waits.Consumers[i].OverdueSeconds = 0, 0
		}
		assert.Equal(t, []inspect.ConsumerWaits{
			{Name: awkward, WaitCounts: inspect.WaitCounts{Messages: 6, Behind: 2, HeldKeys: 1}},
			{Name: "mail", WaitCounts: inspect.WaitCounts{Messages: 1}},
			{Name: "pay", WaitCounts: inspect.WaitCounts{LeasesHeld: 1}},
		}, waits.Consumers)
		assert.EqualValues(t, 7, waits.Messages)
	})
}

func TestASlowReadOfTheLeasesIsLeftOut(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.Postgres)
	s := seed.New(t, db, store.Config{})
	s.Waiting(seed.Message{Consumer: "stock", BizID: "A-1"}, tables.Retry{})
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer func() { _ = tx.Rollback() }()
	_, err = tx.ExecContext(t.Context(), "LOCK TABLE effect_lease")
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	waits, err := inspect.Of(s.Engine).Waits(ctx)
	require.NoError(t, err)
	assert.EqualValues(t, 1, waits.Messages)
	assert.Equal(t, []string{"leases"}, waits.Unread)
}

func TestAHeldLeaseIsCountedBesideMoreFinishedOnesThanAreRead(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	s := seed.New(t, db, store.Config{})
	s.Leased(seed.Message{Consumer: "pay", BizID: "held"}, time.Hour)
	db.MustExec(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
		INSERT INTO effect_lease (entry_key, consumer, biz_type, biz_id, execute_time, holder, fence, done, held_until, expires_at)
		SELECT CAST(i AS BLOB), consumer, biz_type, CAST(i AS BLOB), 0, 1, fence, 1, held_until, expires_at - i FROM n, effect_lease`, 2*tables.HeldWindow)
	waits, err := inspect.Of(s.Engine).Waits(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 1, waits.LeasesHeld)
}
