package consumers_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
)

func TestTheRowFollowsItsProcesses(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, ctx, h := newCluster(t, db, 1), t.Context(), handler("h", "g")
		h.Intake = tables.IntakeFromFirstMessage
		one, two := c.start(1, plain), c.start(1, plain)
		first, second := one.join(h), two.join(h)
		eventually := func(p *process, what string, is func(tables.Consumer) bool) {
			testdb.Await(t, what, func() bool { return p.Refresh(ctx) == nil && is(c.row("h")) })
		}
		assert.True(t, c.row("h").HasWayBackNow())
		assert.Zero(t, c.row("h").AppliedAt)

		first.NoteApplied()
		first.SetSlowed(true)
		eventually(one, "it has applied and is slowed", func(row tables.Consumer) bool { return !row.AppliedAt.IsZero() && row.Slowed })
		require.NoError(t, two.Refresh(ctx))
		assert.True(t, c.row("h").Slowed, "a healthy process does not speak for a slowed one")
		first.SetSlowed(false)
		eventually(one, "it is not slowed", func(row tables.Consumer) bool { return !row.Slowed })

		first.Close(ctx)
		require.NoError(t, two.Refresh(ctx))
		assert.True(t, c.row("h").Alive(), "one refresh must undo another process's stop")
		second.Close(ctx)
		require.NoError(t, two.Refresh(ctx))
		row := c.row("h")
		assert.Equal(t, []bool{false, false, true}, []bool{row.Alive(), row.HasWayBackNow(), row.TakesWaiting()})
	})
}

func TestARowThatARestoreLostComesBack(t *testing.T) {
	c := onSQLite(t)
	p := c.start(1, plain)
	p.join(handler("h", "g"))
	c.MustExec("DELETE FROM consumer")
	require.NoError(t, p.Refresh(t.Context()))
	assert.Equal(t, []any{"shop", true}, []any{c.row("h").Service, c.row("h").Alive()})
}

func TestAPauseIsNoticedWithoutAPoller(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c := newCluster(t, db, 1)
		p := c.start(1, plain)
		m, other := p.join(handler("h", "g")), p.join(handler("other", "g2"))
		queued, err := m.Enter(t.Context(), keyOf("h", "1"))
		require.NoError(t, err)
		_, err = consumers.SetPaused(t.Context(), c.operator, "h", true)
		require.NoError(t, err)
		testdb.Await(t, "a message of the other handler has refreshed the view", func() bool {
			_, err := other.Enter(t.Context(), keyOf("other", "1"))
			return err == nil && m.Stopped()
		})
		require.ErrorIs(t, p.try(t.Context(), keyOf("h", "1"), queued, nil).Err, consumers.ErrFenced, "it was only waiting for a connection")
		assert.True(t, c.start(1, plain).join(handler("h", "g")).Stopped(), "a pause lasts through a restart")

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, p.deliver(ended, m, "1").Err, oncemill.ErrUnavailable)

		done := make(chan engine.Result)
		go func() { done <- p.deliver(t.Context(), m, "1") }()
		_, err = consumers.SetPaused(t.Context(), c.operator, "h", false)
		require.NoError(t, err)
		assert.Equal(t, engine.Applied, (<-done).Outcome)
	})
}

// An old view is read again inside the transaction, which has the pool's only connection.
func TestTheFenceNeedsNoSecondConnection(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.SetMaxOpenConns(1)
		c := newCluster(t, db, 1)
		p := c.start(1, plain)
		c.imported("a", "1")
		fence, err := p.join(handler("h", "g")).Enter(t.Context(), keyOf("h", "2"))
		require.NoError(t, err)
		c.merge("a", "b") // which outlasts the view
		testdb.Await(t, "it is applied", func() bool { return p.try(t.Context(), keyOf("h", "2"), fence, nil).Outcome == engine.Applied })
	})
}

func TestManyHandlersShareTheirStatements(t *testing.T) {
	c := newCluster(t, testdb.New(t, testdb.MySQL), 1)
	c.SetMaxOpenConns(1) // so that one session's counter sees them all
	statements := func() (n int) {
		var name string
		require.NoError(t, c.QueryRow("SHOW SESSION STATUS LIKE 'Questions'").Scan(&name, &n))
		return n
	}
	cost := func(handlers int) int {
		p := c.start(1, plain)
		for i := range handlers {
			p.join(handler(fmt.Sprint("h", i), "")).NoteApplied()
		}
		c.MustExec("UPDATE consumer SET alive_until = 0")
		before := statements()
		require.NoError(t, p.Refresh(t.Context()))
		return statements() - before
	}
	one := cost(1)
	assert.Positive(t, one)
	assert.InDelta(t, one, cost(40), 2, "the pool now and then checks its connection")
}
