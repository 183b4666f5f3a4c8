package console_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
)

func TestRefusedChangesChangeNothing(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	s := newSite(t, db, writable)
	readOnly := serve(t, s.Store, console.Config{})
	s.Dead(seed.Message{BizID: "A", Topic: "orders"})
	const form = "ref=d1&confirm=yes"

	for _, page := range []string{"dead", "message?ref=d1", "trace?id=A"} {
		assert.Contains(t, s.get(page).body, `method="post"`)
		assert.NotContains(t, readOnly.get(page).body, `method="post"`)
	}
	for _, action := range []string{"replay", "discard"} {
		for _, c := range []struct {
			reply
			want int
			why  string
		}{
			{readOnly.post(action, form), http.StatusForbidden, "console is read-only"},
			{s.do(http.MethodGet, action+"?"+form, ""), http.StatusMethodNotAllowed, "only POST"},
			{s.post(action, form, "Sec-Fetch-Site", "cross-site"), http.StatusForbidden, "another site"},
			{s.post(action, form, "Sec-Fetch-Site", "same-site"), http.StatusForbidden, "another site"},
			{s.post(action, form, "Origin", "https://shop.example"), http.StatusForbidden, "another site"},
			{s.post(action, form, "Origin", "null"), http.StatusForbidden, "another site"},
			{s.post(action+"?"+form, ""), http.StatusOK, "No message was ticked"},
			{s.post(action+"?counted=1", "chosen=x"), http.StatusBadRequest, "is damaged"},
			{s.post(action, form+"&ref=1"), http.StatusBadRequest, "names no parked message"},
			{s.post(action, form+strings.Repeat("&ref=d1", 50)), http.StatusBadRequest, "not 51"},
			{s.post(action, form+"&x="+strings.Repeat("x", 1<<14)), http.StatusBadRequest, "over 16384 bytes"},
			{s.post(action+"?after=x", form), http.StatusBadRequest, "names no parked message"},
		} {
			assert.Equal(t, c.want, c.status, "%s: %s", action, c.why)
			assert.Contains(t, c.body, c.why, action)
		}
	}
	assert.Contains(t, s.post("discard", "ref=d1").body, "Discard 1 message for good?")
	assert.Equal(t, 1, db.Count("dead_letter WHERE replaying = 0"))
	assert.Zero(t, db.Count("outbox_message"))

	s.post("discard", form, "Origin", strings.TrimSuffix(s.url, "/ops/"))
	assert.Zero(t, db.Count("dead_letter"), "the same form works from the console's own origin")
}

func TestChanges(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newSite(t, db, writable)
		for _, id := range []string{"A", "B", "C"} {
			s.Dead(seed.Message{Consumer: "stock", BizID: id, Topic: "orders"})
			s.Refused(seed.Message{BizID: id, Topic: "refunds"})
		}

		r := s.post("replay?topic=orders", "ref=d2&ref=d1&ref=d1&ref=o1&ref=d99")
		assert.Equal(t, s.url+"dead?gone=1&replayed=3&topic=orders", r.url)
		assert.Contains(t, r.body, "Replaying 3 messages")
		assert.Contains(t, r.body, "Skipped 1 message no longer there")
		var sent []string
		rows, err := db.Query("SELECT biz_id FROM outbox_message WHERE state = 0 ORDER BY id")
		require.NoError(t, err)
		defer rows.Close()
		for rows.Next() {
			sent = append(sent, "")
			require.NoError(t, rows.Scan(&sent[len(sent)-1]))
		}
		require.NoError(t, rows.Err())
		assert.Equal(t, []string{"A", "A", "B"}, sent, "replays go out in the order in which they were parked")

		r = s.post("discard?id=C", "ref=o1&ref=o3&ref=d3")
		assert.Equal(t, []string{"o3", "d3"}, r.refs(), "o1 is no longer parked")
		r = s.post("discard?id=C", "ref=o1&ref=o3&ref=d3&confirm=yes")
		assert.Equal(t, s.url+"trace?discarded=2&gone=1&id=C", r.url)
		assert.Equal(t, []string{"o2", "d2", "d1"}, s.get("dead").refs())
		assert.Equal(t, 3, db.Count("outbox_message WHERE state = 0"))
		assert.Contains(t, s.post("discard", "ref=d3").body, "Nothing to change")

		nowhere := s.Dead(seed.Message{BizID: "no topic"}).String()
		r = s.post("replay", "ref=d1&ref=o2&ref="+nowhere)
		assert.Contains(t, r.body, "Finished, but 1 of 3 failed")
		assert.Equal(t, []string{nowhere}, r.refs())
		assert.Contains(t, r.body, "no usable topic")
		assert.Zero(t, db.Count("outbox_message WHERE state = 2"))
	})
}

func TestALetterWithNoKeyIsReplayedOnlyWhenConfirmed(t *testing.T) {
	t.Parallel()
	db := testdb.New(t, testdb.SQLite)
	s := newSite(t, db, writable)
	s.Dead(seed.Message{BizID: "unidentified-1", Topic: "orders"})
	s.Dead(seed.Message{BizID: "A", Topic: "orders"})

	assert.Contains(t, s.post("replay", "ref=d1&ref=d2").body, "its effect happens twice")
	assert.Zero(t, db.Count("outbox_message"))
	assert.Contains(t, s.post("replay", "ref=d1&ref=d2&confirm=yes").body, "Replaying 2 messages")
}
