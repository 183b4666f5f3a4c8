package console_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
)

// confirmation opens a confirmation page, and returns the address and the content of its form.
func (s site) confirmation(page string) (action, form string) {
	s.t.Helper()
	r := s.get(page)
	values := url.Values{"chosen": r.all(`name="chosen" value="([^"]+)"`), "ticket": r.all(`name="ticket" value="([^"]+)"`)}
	return r.all(`<form method="post" action="([^"]+)"`)[0], values.Encode()
}

// finished follows a progress page until its job has ended.
func (s site) finished(progress reply) (r reply) {
	s.t.Helper()
	_, page, _ := strings.Cut(progress.url, "/ops/")
	testdb.Await(s.t, "the job has ended", func() bool {
		r = s.get(page)
		return !strings.Contains(r.body, "Working:")
	})
	return r
}

func (r reply) items() []string { return r.all(`<li>(\d[^<]*)</li>`) }

func TestAGroupsChangeIsRightOnEveryConsole(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		first := newSite(t, db, writable)
		second, restarted := serve(t, first.Store, writable), serve(t, first.Store, writable)
		dead := func(id int) {
			first.Dead(seed.Message{Consumer: "stock", BizID: fmt.Sprint("A-", id), Topic: "orders", Error: fmt.Sprint("no sku ", id)})
		}
		for id := range 6 {
			dead(id)
		}
		first.Dead(seed.Message{Consumer: "stock", BizID: "other", Topic: "orders", Error: "timeout"})
		action, form := first.confirmation(first.get("dead").all(`href="([^"]+)">Discard 6…`)[0])
		dead(6) // arrives after the count
		dead(0) // is parked again

		progress := second.post(action, form)
		want := []string{"5 discarded", "1 left alone: replayed, tried or parked again since the count"}
		assert.Equal(t, want, second.finished(progress).items())
		again := second.post(action, form)
		assert.Equal(t, progress.url, again.url, "a second click leads to the same job")
		assert.Equal(t, want, again.items())
		assert.Empty(t, again.header.Get("Refresh"))
		assert.Contains(t, first.finished(first.post(action, form)).items(), "5 already gone")
		assert.Equal(t, 3, db.Count("dead_letter"))

		r := restarted.finished(progress)
		assert.Contains(t, r.body, "This console is not running this change")
		assert.Equal(t, []string{"5 no longer in this list: dealt with, or failed again with another error", "1 still parked: not changed, or parked again"}, r.items())
		assert.Equal(t, []string{"d1"}, restarted.get(r.all(`href="([^"]+)">Count the rest`)[0]).refs())
		assert.Contains(t, restarted.post(r.all(`action="(stop[^"]+)"`)[0], "").body, "it has not been stopped")
	})
}

func TestProgressShowsARunningJobWhichCanBeStopped(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.Postgres)
	s := newSite(t, db, writable)
	for _, id := range []string{"A", "B", "C", "unidentified-1"} {
		s.Dead(seed.Message{Consumer: "stock", BizID: id, Topic: "orders"})
	}
	assert.Contains(t, s.get("confirm?action=replay").body, "its effect happens twice")
	lock, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = lock.ExecContext(t.Context(), "SELECT id FROM dead_letter WHERE id = 2 FOR UPDATE")
	require.NoError(t, err)

	r := s.post(s.confirmation("confirm?action=replay"))
	_, page, _ := strings.Cut(r.url, "/ops/")
	testdb.Await(t, "the first is replayed", func() bool { r = s.get(page); return strings.Contains(r.body, "Working: 1 of 4") })
	assert.Equal(t, "1", r.header.Get("Refresh"))
	assert.Empty(t, s.get(r.all(`href="([^"]+)">Stop refreshing`)[0]).header.Get("Refresh"))

	assert.Contains(t, s.post(r.all(`action="(stop[^"]+)"`)[0], "").body, "Stopping: 1 of 4")
	require.NoError(t, lock.Rollback())
	testdb.Await(t, "the job has stopped", func() bool { r = s.get(page); return strings.Contains(r.body, "Stopped after") })
	left := db.Count("dead_letter WHERE replaying = 0")
	assert.Contains(t, r.items(), fmt.Sprint(left, " not tried"))
	assert.Len(t, s.get(r.all(`href="([^"]+)">Count the rest`)[0]).refs(), left)
}

func TestWaitingMessagesAreRunAndParkedByGroup(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newSite(t, db, writable)
		wait := func(id, key, cause string, retry tables.Retry) {
			s.Waiting(seed.Message{Consumer: "stock", BizID: id, Topic: "orders", Error: cause, Metadata: message.Metadata{oncemill.MetadataKey: key}}, retry)
		}
		wait("A", "a", "no sku 1", tables.Retry{Pause: time.Hour})
		wait("B", "b", "no sku 2", tables.Retry{Pause: time.Hour})
		wait("C", "b", "", tables.Retry{Behind: true})
		list := s.get("waiting?consumer=stock")
		assert.Equal(t, []string{"2", "1"}, list.all(`class="size">(\d+)`))
		assert.Contains(t, s.get("message?ref=w3").body, `That is <a href="message?ref=w2">`)

		r := s.finished(s.post(s.confirmation(list.all(`href="([^"]+)">Run all 3 now`)[0])))
		assert.Equal(t, []string{"2 made due", "1 passed over: running already, behind another, or held by a dead letter"}, r.items()[:2])
		assert.Equal(t, 2, db.Count("waiting_message WHERE due_at < ?", time.Now().Add(time.Minute).UnixMilli()))
		r = s.finished(s.post(s.confirmation(list.all(`href="([^"]+)">Park 2…`)[0])))
		assert.Equal(t, []string{"2 parked"}, r.items())
		assert.Equal(t, []string{"w3"}, s.get("waiting").refs())
		assert.Equal(t, []string{"2"}, s.get("dead?consumer=stock").all(`class="size">(\d+)`))
		assert.Equal(t, http.StatusBadRequest, s.post("park", "ref=d1").status)
	})
}

var manyLetters = flag.Int("letters", 128, "the number of dead letters, and of waiting messages, beside which the pages are timed")

func TestPagesBesideManyLetters(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newSite(t, db, writable)
		m := seed.Message{Consumer: "stock", BizID: "first", Topic: "orders", Error: "timeout"}
		s.Dead(m)
		s.Waiting(m, tables.Retry{})
		for _, table := range [...][3]string{
			{"dead_letter", "", ""},
			{"waiting_message", ", letter_id, key_hash, place, due_at, retry_at, lease_token, failures, delivery", ", 0, n, 1, 1, 1, 0, 1, ''"},
		} {
			for from := 1; from < *manyLetters; from += 1000 {
				numbers := "(SELECT %d + a.i * 100 + b.i * 10 + c.i AS n FROM %[2]s a, %[2]s b, %[2]s c) numbers"
				numbers = fmt.Sprintf(numbers, from, "(SELECT 0 AS i UNION SELECT "+strings.Join(strings.Split("123456789", ""), " UNION SELECT ")+")")
				text := func(parts string) string { return "concat(" + parts + ")" }
				if db.Kind == testdb.Postgres {
					text = func(parts string) string { return "concat(" + parts + ")::bytea" }
				}
				// PostgreSQL compresses such a payload to just under the size that it would move out of the row.
				payload := "repeat('x', 2000)"
				for i := range 40 {
					payload += fmt.Sprintf(", md5(concat(n, %d))", i)
				}
				db.MustExec(fmt.Sprintf(`INSERT INTO %s (letter_key, consumer, biz_type, biz_id, execute_time, topic, message_id, metadata, payload, last_error, attempts%s)
					SELECT %s, %s, 'order', %s, 0, 'orders', 'm', '{}', %s, %s, 3%s FROM %s WHERE n < %d`,
					table[0], table[1], text("n"), text("'consumer-', n % 4"), text("'A-', n"), text(payload),
					text("'reserve stock for order A-', n, ': dial tcp 10.0.0.', n % 250, ':5432: connect: ', CASE WHEN n % 3 = 0 THEN 'connection refused' ELSE 'no route to host' END"),
					table[2], numbers, *manyLetters))
			}
		}
		for _, page := range []string{
			"dead", "dead?consumer=consumer-1", "dead?topic=orders&after=d60", "dead?error=connection+refused", "confirm?action=discard",
			"progress?action=discard&total=1", "message?ref=d7", "waiting", "confirm?action=park",
		} {
			began := time.Now()
			r := s.get(page)
			t.Log(page, time.Since(began).Round(time.Millisecond), len(r.body), "bytes")
			assert.Less(t, len(r.body), 64<<10, page)
			if page == "dead" || page == "waiting" {
				assert.Len(t, r.all(`class="size">([\d,]+)`), 9, page)
			}
		}
	}, testdb.Postgres, testdb.MySQL)
}
