package consumers_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
)

var plain consumers.Config

func declaring(names ...string) consumers.Config { return consumers.Config{New: names} }

func TestARenameIsRefusedUntilItIsAnswered(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c := newCluster(t, db, 2)
		c.start(1, plain).ran(installed("old", "g-old"))

		p := c.start(2, plain)
		text := p.refused(installed("new", "g-new"))
		assert.Contains(t, text, `Consumers: map[string]string{"new": "old"}`)
		assert.Contains(t, text, `NewConsumers: []string{"new"}`)
		assert.Empty(t, c.row("new").Name, "a row would let the next start through")
		p.join(pinned(installed("new", "g-new"), "old")).Close(t.Context())

		c.start(3, declaring("new")).ran(installed("new", "g-new"))
		assert.Contains(t, c.start(4, plain).refused(pinned(installed("new", "g-new"), "old")), `oncemill consumers merge "new" "old"`)
		c.merge("new", "old")
		assert.Contains(t, c.start(3, plain).refused(installed("new", "g-new")), `Consumers: map[string]string{"new": "old"}`)
		c.start(4, plain).join(pinned(installed("new", "g-new"), "old"))
	})
}

func TestWhatCountsAsARename(t *testing.T) {
	elsewhere := installed("new", "g-new")
	elsewhere.Topic = "refunds"
	unnamed := func(name string) consumers.Handler { h := installed(name, "g"); h.HandlerName = ""; return h }

	for name, tc := range map[string]struct {
		old, next consumers.Handler
		cfg       consumers.Config
		refused   bool
	}{
		"Install, and a new group":     {installed("old", "g-old"), installed("new", "g-new"), plain, true},
		"Install, and the same group":  {installed("old", "g"), installed("new", "g"), plain, true},
		"Install, foreign subscriber":  {installed("old", ""), installed("new", ""), plain, true},
		"Stack, and a new group":       {stacked("old", "g-old"), stacked("new", "g-new"), plain, true},
		"Stack, and the same group":    {stacked("old", "g"), stacked("new", "g"), plain, true},
		"a new pin, whatever is known": {handler("old", ""), pinned(handler("old", ""), "new"), plain, true},

		"Install, beside the first":       {installed("old", "g-old"), installed("new", "g-new", "old"), plain, false},
		"Stack, beside the first":         {stacked("old", "g-old"), stacked("new", "g-new", "g-old"), plain, false},
		"Stack, beside it in one group":   {stacked("old", "g"), stacked("new", "g", "g"), plain, false},
		"nothing is known of the process": {handler("old", ""), handler("new", ""), plain, false},
		"declared":                        {installed("old", "g"), installed("new", "g"), declaring("new"), false},
		"another topic":                   {installed("old", "g-old"), elsewhere, plain, false},
		"another service":                 {installed("old", "g-old"), installed("new", "g-new"), consumers.Config{Service: "mail"}, false},
		"outside a router":                {unnamed("old"), unnamed("new"), plain, false},
	} {
		for _, rolling := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/rolling=%t", name, rolling), func(t *testing.T) {
				t.Parallel()
				c := newCluster(t, testdb.New(t, testdb.SQLite), 1)
				if c.start(1, plain).ran(tc.old); rolling {
					c.start(1, plain).join(tc.old)
				}
				if tc.refused {
					c.start(2, tc.cfg).refused(tc.next)
				} else {
					c.start(2, tc.cfg).join(tc.next)
				}
			})
		}
	}
}

func onSQLite(t *testing.T) *cluster {
	t.Parallel()
	return newCluster(t, testdb.New(t, testdb.SQLite), 1)
}

func TestARefusalEndsWhenTheFirstHandlerSubscribes(t *testing.T) {
	c := onSQLite(t)
	c.start(1, plain).ran(stacked("first", "g1"))
	var subscribed atomic.Bool
	second := handler("second", "g2")
	second.Groups = func() []string {
		if subscribed.Load() {
			return []string{"g1", "g2"}
		}
		return []string{"g2"}
	}
	m := c.start(2, plain).member(second)
	require.ErrorIs(t, m.Join(t.Context()), consumers.ErrRefused)
	subscribed.Store(true)
	testdb.Await(t, "it is let in", func() bool { return m.Join(t.Context()) == nil })
}

func TestAnotherGuardOnTheStoreCountsAsPresent(t *testing.T) {
	c := onSQLite(t)
	c.start(1, plain).ran(installed("kafka", "g"))
	p := c.start(2, plain)
	p.join(installed("kafka", "g"))
	p.Registry = consumers.NewRegistry(p.engine, consumers.Config{Service: "shop", Build: 2})
	p.join(installed("rabbit", "g"))
}

func TestAnotherRoleOfTheExecutableMustShowThatItRuns(t *testing.T) {
	c := onSQLite(t)
	billing := c.start(1, plain)
	billing.ran(installed("billing", "g1"))
	billing.join(installed("billing", "g1"))

	m := c.start(1, plain).member(installed("mailing", "g2"))
	require.ErrorIs(t, m.JoinAtStart(t.Context()), consumers.ErrRefused, "with no heartbeat, the process may have been killed")
	require.NoError(t, billing.Refresh(t.Context()))
	require.NoError(t, m.JoinAtStart(t.Context()))
}

func TestAConsumerThatNeverDidAnythingIsNotMissed(t *testing.T) {
	c := onSQLite(t)
	c.start(1, plain).join(installed("typo", "g")).Close(t.Context())
	c.start(2, plain).join(installed("right", "g"))
}

func TestARemovedConsumerIsAskedAboutInOneBuild(t *testing.T) {
	c := onSQLite(t)
	c.start(1, plain).ran(installed("removed", "g0"))
	p := c.start(2, declaring("a"))
	p.ran(installed("a", "g1", "b"))
	p.refused(installed("b", "g2", "a")) // it may be the one that was renamed
	c.start(3, plain).join(installed("c", "g3", "a"))
}

func TestConsumersOfTheFirstReleaseAreKnownByTheirRecords(t *testing.T) {
	c := onSQLite(t)
	c.imported("billing", "1")
	c.imported("mailing", "1")
	c.start(1, plain).ran(installed("billing", "g1"))
	c.start(1, plain).ran(installed("mailing", "g2"))

	c.imported("before-the-upgrade", "1")
	c.start(2, plain).refused(pinned(installed("mailing", "g2"), "before-the-upgrade"))
}

func TestTakingAPinAwayIsRefusedUntilAMerge(t *testing.T) {
	c := onSQLite(t)
	c.start(1, plain).ran(installed("h", "g"))
	c.start(2, declaring("other")).ran(pinned(installed("h", "g"), "other"))
	assert.Contains(t, c.start(3, plain).refused(installed("h", "g")), `merge "other" "h"`)
}

func TestOneHandlerNameUnderTwoPinsRestarts(t *testing.T) {
	c := onSQLite(t)
	for build := range int64(2) {
		p := c.start(build+1, plain)
		eu, us := p.join(pinned(handler("h", "eu"), "eu")), p.join(pinned(handler("h", "us"), "us"))
		for _, m := range []*consumers.Member{eu, us} {
			require.NoError(t, p.deliver(t.Context(), m, "1").Err)
			m.Close(t.Context())
		}
	}
}

func TestANameBelongsToOneService(t *testing.T) {
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c := newCluster(t, db, 1)
		var started atomic.Int64
		var wg sync.WaitGroup
		for i := range 4 {
			m := c.start(1, consumers.Config{Service: fmt.Sprint("example.com/service", i)}).member(handler("handle", "g"))
			wg.Go(func() {
				if err := m.Join(t.Context()); err == nil {
					started.Add(1)
				} else {
					assert.ErrorIs(t, err, consumers.ErrRefused)
				}
			})
		}
		wg.Wait()
		require.EqualValues(t, 1, started.Load())

		moved := c.start(1, consumers.Config{Service: "example.com/moved"})
		assert.Contains(t, moved.refused(handler("handle", "g")), `oncemill consumers assign "handle" "example.com/moved"`)
		require.NoError(t, consumers.Assign(t.Context(), c.operator, "handle", "example.com/moved"))
		moved.join(handler("handle", "g"))
	})
}

func TestServiceNamesThatDependOnHowAProgramIsRun(t *testing.T) {
	const files = "command-line-arguments/"
	for _, tc := range []struct {
		first, second, firstGroup, secondGroup string
		firstRuns, refused                     bool
	}{
		{"shop/cmd/a", "shop/cmd/b", "g", "g", false, true},
		{"shop/cmd/a", files + "main", "g", "g", false, false},
		{files + "a-1.2", files + "a-1.3", "g", "g", true, false},
		{files + "a", files + "b", "g1", "g2", false, true},
		{files + "a", files + "b", "", "", true, true},
		{files + "main", "shop/cmd/a", "", "", false, false},
		{"shop/x.test", "shop/y.test", "g1", "g2", false, false},
		{"shop/cmd/a", "shop/y.test", "g1", "g2", true, true},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			c := onSQLite(t)
			first := c.start(1, consumers.Config{Service: tc.first})
			if first.ran(handler("h", tc.firstGroup)); tc.firstRuns {
				first.join(handler("h", tc.firstGroup))
			}
			if second := c.start(2, consumers.Config{Service: tc.second}); tc.refused {
				second.refused(handler("h", tc.secondGroup))
			} else {
				second.join(handler("h", tc.secondGroup))
			}
		})
	}
}

func TestAKnownNameMayChangeItsTopicAndGroup(t *testing.T) {
	c := onSQLite(t)
	c.start(1, plain).ran(installed("h", "g"))
	h := installed("h", "g2")
	h.Topic, h.Intake = "orders-v2", tables.IntakeNone
	c.start(2, plain).join(h)
	row := c.row("h")
	assert.Equal(t, []any{"orders-v2", "g2", false}, []any{row.Topic, row.Group, row.TakesWaiting()})
}
