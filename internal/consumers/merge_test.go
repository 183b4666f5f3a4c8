package consumers_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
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
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire"
)

func ids(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprint(prefix, i)
	}
	return all
}

// interrupt runs a merge until its first chunk has committed.
func (c *cluster) interrupt(from, into string) {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	m := c.plan(from, into)
	m.Progress = func(int) { cancel() }
	require.ErrorIs(c.t, m.Run(ctx), context.Canceled)
}

func TestAMergeBesideLiveTrafficOfBothNames(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c := newCluster(t, db, 3)
		history := ids("past-", 2500)
		c.imported("old", history...)
		before, after := c.start(1, plain), c.start(2, plain)
		old, heir := before.join(handler("old", "")), after.join(handler("new", ""))

		// The old name applies fresh messages until it is stopped, and the new one fresh ones of its own.
		ctx, stop := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		var sentToOld, sentToHeir atomic.Int64
		for range 2 {
			wg.Go(func() {
				for before.deliver(ctx, old, fmt.Sprint("o", sentToOld.Add(1)-1)).Err == nil {
					time.Sleep(time.Millisecond)
				}
			})
		}
		wg.Go(func() {
			for ctx.Err() == nil {
				assert.NoError(t, after.deliver(t.Context(), heir, fmt.Sprint("n", sentToHeir.Add(1)-1)).Err)
				time.Sleep(time.Millisecond)
			}
		})
		testdb.Await(t, "both are busy", func() bool { return sentToOld.Load() > 5 && sentToHeir.Load() > 5 })

		// Between the chunks, the new name gets repeats of what the old one has had.
		random := rand.New(rand.NewPCG(1, 2))
		m := c.plan("old", "new")
		m.Progress = func(int) {
			for range 5 {
				past, recent := history[random.IntN(len(history))], fmt.Sprint("o", sentToOld.Load()-1-random.Int64N(5))
				wg.Go(func() { assert.NoError(t, after.deliver(t.Context(), heir, recent).Err) })
				assert.Equal(t, engine.Duplicate, after.deliver(t.Context(), heir, past).Outcome)
			}
		}
		require.NoError(t, m.Run(t.Context()))
		stop()
		wg.Wait()

		all := append(ids("o", int(sentToOld.Load())), ids("n", int(sentToHeir.Load()))...)
		for _, id := range all {
			require.NoError(t, after.deliver(t.Context(), heir, id).Err)
		}
		assert.Equal(t, testdb.Once(all...), c.Ledger())
		assert.Zero(t, c.holdings("old"))
		assert.EqualValues(t, len(history)+len(all), c.holdings("new").Records)
		assert.Equal(t, tables.ConsumerMerged, c.row("old").State)
	})
}

func TestAProcessThatSleptThroughAMergeIsFencedOff(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, ctx := newCluster(t, db, 1), t.Context()
		history := ids("past-", 600)
		c.imported("old", history...)
		before, after := c.start(1, plain), c.start(2, plain)
		old, heir := before.join(handler("old", "")), after.join(handler("new", ""))
		const moved, notMoved = "past-0", "past-99"
		oldFence, err := old.Enter(ctx, keyOf("old", moved))
		require.NoError(t, err)
		heirFence, err := heir.Enter(ctx, keyOf("new", notMoved))
		require.NoError(t, err)

		c.interrupt("old", "new")
		for _, view := range []string{"old", "refreshed by the poller"} {
			assert.ErrorIs(t, before.try(ctx, keyOf("old", moved), oldFence, nil).Err, oncemill.ErrUnavailable, view)
			assert.ErrorIs(t, after.try(ctx, keyOf("new", notMoved), heirFence, nil).Err, oncemill.ErrUnavailable, view)
			assert.ErrorIs(t, old.CheckStored(ctx), oncemill.ErrUnavailable, view)
			assert.NoError(t, heir.CheckStored(ctx), view)
			require.NoError(t, errors.Join(before.Refresh(ctx), after.Refresh(ctx)))
		}
		assert.Equal(t, engine.Duplicate, after.deliver(ctx, heir, notMoved).Outcome)
		assert.Empty(t, c.Ledger())

		assert.Equal(t, engine.Applied, before.try(ctx, keyOf("old", moved), nil, nil).Outcome, "only the fence stood in the way")
		c.merge("old", "new")
		assert.Equal(t, []int64{0, 600}, []int64{c.holdings("old").Records, c.holdings("new").Records})
	})
}

func TestAMergeWaitsForAHandlerThatIsFrozenInItsTransaction(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, ctx := newCluster(t, db, 1), t.Context()
		before, after := c.start(1, plain), c.start(2, plain)
		old, heir := before.join(handler("old", "")), after.join(handler("new", ""))
		frozen, thaw := make(chan struct{}), make(chan struct{})
		var wg sync.WaitGroup
		wg.Go(func() {
			fence, err := old.Enter(ctx, keyOf("old", "1"))
			for err == nil && before.try(ctx, keyOf("old", "1"), fence, func() { close(frozen); <-thaw }).Err != nil {
				fence, err = old.Enter(ctx, keyOf("old", "1"))
			}
			assert.NoError(t, err)
		})
		<-frozen
		m := c.plan("old", "new")
		wg.Go(func() { assert.NoError(t, m.Run(ctx)) })
		testdb.Await(t, "the new name has heard of the merge", func() bool {
			return c.row("old").MergedInto != "" && after.Refresh(ctx) == nil
		})
		wg.Go(func() { assert.Equal(t, engine.Duplicate, after.deliver(ctx, heir, "1").Outcome) })

		time.Sleep(4 * consumers.Trust) // a merge that did not wait would be over by now
		assert.NotEqual(t, tables.ConsumerMerged, c.row("old").State)
		close(thaw)
		wg.Wait()
		assert.Equal(t, testdb.Once("1"), c.Ledger())
		assert.Zero(t, c.holdings("old"))
	}, testdb.Postgres, testdb.MySQL) // on SQLite the merge cannot even begin
}

func TestAMergeMovesWaitingRowsAndLetters(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, ctx := newCluster(t, db, 1), t.Context()
		waiting := c.operator.Tables().Waiting
		for _, name := range []string{"old", "new", "bystander"} {
			key := keyOf(name, "1")
			c.imported(name, "1")
			require.NoError(t, waiting.Add(ctx, tables.WaitingRow{LetterKey: kept.LetterKey(key, nil), Key: key, KeyHash: 7}))
			require.NoError(t, kept.Of(c.operator).Park(ctx, kept.Letter{
				LetterKey: kept.LetterKey(key, nil), Key: key, Topic: topic, Message: message.NewMessage("m", nil), Err: errors.New("no"),
			}))
		}
		c.MustExec("UPDATE dead_letter SET replaying = 1 WHERE id > 0")
		_, leased, err := waiting.Lease(ctx, "old", 1, time.Hour)
		require.NoError(t, err)
		running, err := waiting.Load(ctx, nil, leased[0])
		require.NoError(t, err)

		c.interrupt("old", "new")
		assert.Equal(t, tables.ConsumerMerging, c.row("old").State)
		assert.True(t, c.start(1, plain).join(handler("new", "")).Stopped())
		assert.Equal(t, tables.HoldingCounts{Records: 1, Letters: 1}, c.merge("old", "new"))
		assert.Equal(t, tables.HoldingCounts{Records: 1, Waiting: 2, Letters: 2}, c.holdings("new"))
		assert.Equal(t, tables.HoldingCounts{Records: 1, Waiting: 1, Letters: 1}, c.holdings("bystander"))
		assert.Equal(t, 2, c.Count("dead_letter WHERE replaying = 1"), "a replay that was sent to the old name will never arrive")

		require.NoError(t, kept.Of(c.operator).RemoveLeased(ctx, running))
		_, leased, err = waiting.Lease(ctx, "new", 10, time.Hour)
		require.NoError(t, err)
		assert.Len(t, leased, 2, "the row is due at once, and the old name can no longer remove it")
	})
}

func TestAMergeMovesLeases(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, ctx := newCluster(t, db, 1), t.Context()
		leases := c.operator.Tables().Leases
		terms := func(name, id string) tables.LeaseTerms {
			digest := wire.Digest(keyOf(name, id))
			return tables.LeaseTerms{EntryKey: digest[:], Holder: 1, TTL: time.Hour, Retention: time.Hour}
		}
		finish := func(name, id string) {
			ours, err := leases.Finish(ctx, terms(name, id), []byte(id))
			require.NoError(t, err)
			require.True(t, ours)
		}
		for id, states := range map[string]map[string]string{
			"done": {"old": "done"}, "failed": {"old": "failed"}, "held": {"old": "held"},
			"done-first": {"old": "done", "new": "failed"}, "done-second": {"old": "failed", "new": "done"},
		} {
			for name, state := range states {
				require.NoError(t, leases.Add(ctx, keyOf(name, id), terms(name, id)))
				switch state {
				case "done":
					finish(name, id)
				case "failed":
					require.NoError(t, leases.Release(ctx, terms(name, id)))
				}
			}
		}
		p := c.start(1, consumers.Config{Leased: true})
		heir := p.join(handler("new", ""))

		m := c.plan("old", "new")
		m.Waits = func(what string) {
			if what == "handlers that hold leases" {
				require.NoError(t, p.Refresh(ctx))
				_, err := heir.Enter(ctx, keyOf("new", "held"))
				require.ErrorIs(t, err, oncemill.ErrUnavailable)
				finish("old", "held")
				_, err = heir.Enter(ctx, keyOf("new", "held"))
				require.NoError(t, err)
				assert.Zero(t, c.holdings("old"), "the handler has adopted the last one")
			}
		}
		require.NoError(t, m.Run(ctx))

		for _, id := range []string{"done", "held", "done-first", "done-second", "failed"} {
			lease, err := leases.Find(ctx, terms("new", id).EntryKey)
			require.NoError(t, err)
			if id == "failed" {
				assert.Equal(t, []any{true, terms("old", id).EntryKey}, []any{lease.Free, lease.FirstKey})
			} else {
				assert.Equal(t, []any{true, false, id}, []any{lease.Done, lease.Free, string(lease.Fingerprint)})
			}
		}
	})
}

func TestMergesThatWouldSplitAConsumerAreRefused(t *testing.T) {
	c := onSQLite(t)
	refusal := func(from, into string) error {
		_, err := consumers.PlanMerge(t.Context(), c.operator, from, into)
		return err
	}
	c.imported("a", ids("a", 600)...)
	c.imported("c", "1")
	assert.ErrorIs(t, refusal("nobody", "a"), consumers.ErrUnknown)
	assert.ErrorIs(t, refusal("a", "a"), consumers.ErrBadName)

	late := c.plan("c", "b")
	c.interrupt("a", "b")
	for _, pair := range [][2]string{{"b", "a"}, {"b", "c"}, {"c", "b"}, {"a", "c"}, {"c", "a"}} {
		assert.ErrorContains(t, refusal(pair[0], pair[1]), "is unfinished", pair)
	}
	assert.ErrorContains(t, late.Run(t.Context()), "is unfinished")

	c.merge("a", "b")
	assert.ErrorContains(t, refusal("a", "c"), `already been merged into "b"`)
	assert.ErrorContains(t, refusal("c", "a"), "merge into that one")
	c.merge("b", "c")
	assert.EqualValues(t, 601, c.merge("c", "a").Records, "a name comes back together with its rows")
	c.start(1, plain).join(handler("a", ""))
}
