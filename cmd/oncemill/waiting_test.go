package main

import (
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/pipeline"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func ofKey(key, bizID, cause string) seed.Message {
	return seed.Message{
		Consumer: "stock", BizID: bizID, Topic: "orders", Error: cause, Payload: "tea", Metadata: message.Metadata{oncemill.MetadataKey: key},
	}
}

var inAnHour, behind = tables.Retry{Pause: time.Hour, Attempts: 2, Failures: 5}, tables.Retry{Behind: true}

func TestWaiting(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, s := on(t, db), seed.New(t, db, store.Config{})
		s.Waiting(ofKey("a", "A-1", "timeout"), inAnHour)
		s.Waiting(ofKey("a", "A-2", ""), behind)
		s.Waiting(ofKey("b", "B-1", "100% full"), inAnHour)
		s.Holding(s.Dead(ofKey("c", "C-1", "broken")))
		s.Waiting(ofKey("c", "C-2", ""), behind)
		listed := func(field string, args ...string) []any {
			return c.json(exitOK, append([]string{"waiting", "list"}, args...)...).each("messages", field)
		}
		due := func() int {
			now, err := s.Engine.Tables().Now(t.Context())
			require.NoError(t, err)
			return db.Count("waiting_message WHERE due_at <= " + strconv.FormatInt(now.UnixMilli(), 10))
		}

		assert.Equal(t, []any{"retrying", "behind", "retrying", "holding", "behind"}, listed("state"))
		assert.Equal(t, []any{nil, "w1", nil, nil, "d1"}, listed("behind"))
		assert.Equal(t, []any{"w3"}, listed("ref", "--error", "%"))
		assert.Equal(t, []any{"w2", "w3"}, listed("ref", "--limit", "2", "--after", "w1", "--consumer", "stock", "--topic", "orders"))
		assert.Regexp(t, `w2 +behind .* after w1 +stock +A-2`, c.ok("waiting", "list"))
		assert.Regexp(t, `(?s)^retrying w1: .*attempts +2\n +failures +5.*next try.*timeout.*key: a.*tea`, c.ok("waiting", "show", "w1"))
		assert.Equal(t, "tea", c.ok("waiting", "show", "w2", "--payload"))
		assert.Contains(t, c.ok("waiting", "show", "w4"), "oncemill dead show d1")
		assert.Contains(t, c.exits(exitFailed, "waiting", "show", "w4", "--payload").err, "dead show d1 --payload")
		assert.Contains(t, cli{t: t}.ok("__complete", "waiting", "run", "--db", db.URL, "w"), "w5\nw4\n")
		assert.Regexp(t, `behind w2: (?s:.*)behind +w1\n +behind bizId A-1`, c.ok("trace", "A-2"))
		assert.Regexp(t, `waiting +4, of which 2 behind(?s:.*)\nstock +4 +2 +\S+ +0s +1 +0\n`, c.ok("stats", "--backlog"))
		assert.EqualValues(t, 4, c.json(exitOK, "stats")["waiting"].(map[string]any)["messages"])

		c.exits(exitNotFound, "waiting", "run", "w9")
		c.exits(exitUsage, "waiting", "park", "d1", "--yes")
		c.exits(exitUsage, "dead", "discard", "w1", "--yes")
		c.exits(exitUsage, "waiting", "run")
		c.exits(exitUsage, "waiting", "run", "--all")
		c.exits(exitUsage, "waiting", "park", "w1")
		assert.Contains(t, c.ok("waiting", "park", "--all", "--dry-run"), "Would park 5 messages")
		assert.Contains(t, c.exits(exitFailed, "waiting", "run", "w2").out, "behind w1 (bizId A-1)")
		assert.Contains(t, c.exits(exitFailed, "waiting", "run", "w5").out, "held by the dead letter d1")
		require.Zero(t, due())

		c.ok("waiting", "run", "w3")
		assert.Equal(t, 1, due())
		s.Running("stock")
		assert.Contains(t, c.exits(exitFailed, "waiting", "run", "w3").out, "running already")
		result := c.json(exitOK, "waiting", "run", "--all", "--yes")
		assert.Equal(t, []any{1.0, 4.0}, []any{result["changed"], result["skipped"]})
		assert.Equal(t, 1, due())

		c.typing("y\n").ok("waiting", "park", "w1", "w4")
		assert.Equal(t, []any{"ready", "running", "ready"}, listed("state"), "both keys have moved on")
		assert.Equal(t, []any{"broken", "parked by an operator after: timeout"}, c.json(exitOK, "dead", "list").each("messages", "error"))
		assert.Equal(t, "tea", c.ok("dead", "show", "d2", "--payload"))
	})
}

func TestWaitingBytesAreShownAsText(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, s := on(t, db), seed.New(t, db, store.Config{})
		m := seed.Message{
			Consumer: hostile, BizID: hostile, Topic: hostile, Error: hostile, Metadata: message.Metadata{oncemill.MetadataKey: "k"},
			Payload: hostile + strings.Repeat("x", 2*tables.PartBytes),
		}
		s.Waiting(m, tables.Retry{Pause: -time.Hour})
		s.Leased(m, time.Hour)
		m.BizID = "next"
		s.Waiting(m, behind)
		for code, lines := range map[int][][]string{
			exitOK:        {{"waiting", "list"}, {"waiting", "show", "w2"}, {"waiting", "park", "--all", "--dry-run"}, {"trace", "next"}, {"stats"}},
			exitFailed:    {{"waiting", "run", "w2"}},
			exitUnhealthy: {{"doctor"}},
		} {
			for _, args := range lines {
				got := c.exits(code, args...)
				requireInert(t, got.out+got.err)
				assert.Contains(t, got.out, `\x1b[2J`, "%q", args)
				got = c.exits(code, append([]string{"--json"}, args...)...)
				requireInert(t, got.out+got.err)
			}
		}
		assert.Equal(t, m.Payload, c.ok("waiting", "show", "w1", "--payload"))
	})
}

func TestDoctorFindsWhatHoldsUpAConsumer(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, s := on(t, db), seed.New(t, db, store.Config{})
		s.Waiting(ofKey("a", "A-1", "timeout"), inAnHour)
		s.Leased(ofKey("a", "A-1", ""), -time.Hour)
		s.Leased(ofKey("", "running", ""), time.Hour)
		s.Leased(ofKey("", "just ended", ""), -time.Second)
		assert.Regexp(t, "ok consumers.*\nok waiting: 1 waiting message.*\nok crashes.*\nok leases", findings(c, exitOK))

		backdate(db, "waiting_message")
		assert.Regexp(t, "warn waiting: stock has 1 waiting message, the oldest for 2400h.* => run oncemill waiting list", findings(c, exitOK))
		s.Holding(s.Dead(ofKey("c", "C-1", "broken")))
		assert.Regexp(t, "warn waiting: stock has 1 key held .* => run oncemill dead show d1", findings(c, exitOK))
		s.Leased(ofKey("", "lost", ""), -time.Hour)
		assert.Regexp(t, "warn leases: 1 lease taken and never finished.*stock for lost => ask", findings(c, exitOK))

		now, err := s.Engine.Tables().Now(t.Context())
		require.NoError(t, err)
		for token := range int64(3) {
			assert.Contains(t, findings(c, exitOK), "ok crashes")
			require.NoError(t, s.Engine.Tables().Runs.KeepAlive(t.Context(), token+1, "shop"))
			db.MustExec("UPDATE process_run SET alive_at = ?", now.Add(-time.Minute).UnixMilli())
		}
		assert.Regexp(t, "warn crashes: shop ended uncleanly .* 3 times.* => read the end", findings(c, exitOK))

		s.Waiting(ofKey("b", "B-1", "timeout"), tables.Retry{Pause: -time.Hour})
		s.Consumer("stock", tables.ConsumerActive)
		for _, step := range []struct {
			set  string
			code int
			want string
		}{
			{"slowed_until = 0", exitUnhealthy, "fail waiting: .*due for 1h.*no process is taking them => start the consumer"},
			{"alive_until = 99999999999999", exitUnhealthy, "fail waiting: .*although it is running"},
			{"intake = 0", exitUnhealthy, "fail waiting: .*no way to take them => .*Install"},
			{"slowed_until = 99999999999999", exitUnhealthy, "fail consumers: stock fails on every message.*\nwarn waiting"},
			{"state = " + literal(db, "paused"), exitOK, "warn consumers: stock is paused.* => run oncemill consumers resume stock\nwarn waiting"},
			{"state = " + literal(db, "merging") + ", merged_into = " + literal(db, "new"), exitUnhealthy, "fail consumers: the merge of stock into new is unfinished"},
		} {
			db.MustExec("UPDATE consumer SET " + step.set)
			assert.Regexp(t, step.want, findings(c, step.code))
		}
	})
}

// literal writes plain text as a value for a binary column.
func literal(db *testdb.DB, text string) string {
	if db.Kind == testdb.SQLite {
		return "CAST('" + text + "' AS BLOB)"
	}
	return "'" + text + "'"
}

func TestReadingGoesOnWithoutRightsOnTheNewerTables(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := seed.New(t, db, store.Config{})
		s.Dead(ofKey("a", "A-1", "broken"))
		var grants []string
		for _, table := range []string{"oncemill_meta", "outbox_message", "dead_letter", "idempotent_record", "idempotent_record_archive"} {
			grants = append(grants, "SELECT ON "+table)
		}
		c := on(t, db.User(grants...))
		assert.Regexp(t, "warn waiting: not checked, because this user may not read waiting_message => run GRANT SELECT", findings(c, exitOK))
		assert.Contains(t, c.exits(exitOK, "stats").err, "The waiting messages are left out")
		trace := c.json(exitOK, "trace", "A-1")
		assert.Equal(t, []any{"dead"}, trace.each("events", "state"))
		assert.Equal(t, []any{"waiting messages", "leases"}, trace["unread"])
	}, testdb.Postgres, testdb.MySQL)
}

func TestAnOperatorRunsParksAndReplaysBesideALiveConsumer(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		c, p := on(t, db), pipeline.New(t, db, "memory://", memory.Driver(), nil)
		guard, err := middleware.NewGuard(p.Store, middleware.Config{})
		require.NoError(t, err)
		guard.Install(p.Router)
		topic, sub := p.Topic()
		var mended atomic.Bool
		p.Router.AddConsumerHandler("stock", topic, sub, func(msg *message.Message) error {
			if string(msg.Payload) == "bad" && !mended.Load() {
				return oncemill.RetryAfter(errors.New("no such warehouse"), time.Hour)
			}
			return db.Effect(msg.Context(), msg.Metadata.Get(oncemill.MetadataBizID))
		})
		// No relay runs, so a replay can only come from the table.
		ended := make(chan error, 1)
		go func() { ended <- p.Router.Run(t.Context()) }()
		t.Cleanup(func() { assert.NoError(t, <-ended) })
		for _, order := range [][3]string{{"a", "A-1", "bad"}, {"a", "A-2", "good"}, {"b", "B-1", "bad"}, {"b", "B-2", "good"}} {
			msg := pipeline.Order(t.Context(), order[1], order[2])
			msg.Metadata.Set(oncemill.MetadataKey, order[0])
			require.NoError(t, p.Broker.Publisher().Publish(topic, msg))
		}
		await := func(what string, waiting, applied, dead int) {
			testdb.Await(t, what, func() bool {
				return db.Count("waiting_message") == waiting && db.Count("ledger") == applied && db.Count("dead_letter") == dead
			})
		}
		await("all four wait", 4, 0, 0)
		assert.Regexp(t, "(?s)retrying w.*no such warehouse", c.ok("trace", "A-1"))
		assert.Contains(t, c.ok("trace", "A-2"), "behind bizId A-1")

		c.ok("waiting", "park", "--biz-id", "A-1", "--yes")
		await("the parked message's key moves on", 2, 1, 1)
		mended.Store(true)
		c.ok("waiting", "run", "--all", "--yes")
		await("the other key runs", 0, 3, 1)
		c.ok("dead", "replay", "d1")
		await("the letter is applied", 0, 4, 0)
		assert.Len(t, db.Ledger(), 4)
	})
}
