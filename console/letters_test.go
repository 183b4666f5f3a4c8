package console_test

import (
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
	"github.com/oncemill/oncemill/internal/ops/erase"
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

func (r reply) items() []string { return r.all(`<li[^>]*>(\d[^<]*)</li>`) }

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

func TestAnErasedLetterOffersNoReplay(t *testing.T) {
	t.Parallel()
	s := newSite(t, testdb.New(t, testdb.SQLite), writable)
	s.Dead(seed.Message{Consumer: "stock", BizID: "A", Topic: "orders", Error: "no sku", Payload: "private"})
	plan, err := erase.Find(t.Context(), s.Engine, erase.Selector{IDs: []string{"A"}})
	require.NoError(t, err)
	require.NoError(t, plan.Run(t.Context(), func(int) {}))
	for _, page := range []string{"dead", "message?ref=d1", "trace?id=A"} {
		r := s.get(page)
		assert.Contains(t, r.body, ">erased<", page)
		assert.NotRegexp(t, `>Replay( 1…)?<`, r.body, page)
	}
	assert.Contains(t, s.post("replay", "ref=d1").body, "it can only be discarded")
}
