package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

func TestNew(t *testing.T) {
	t.Parallel()
	_, err := console.New(nil, console.Config{})
	assert.ErrorContains(t, err, "store is nil")
	st := testdb.New(t, testdb.SQLite).Store(store.Config{})
	_, err = console.New(st, console.Config{QueryTimeout: -1})
	assert.ErrorContains(t, err, "QueryTimeout")
	_, err = console.New(st, console.Config{})
	assert.ErrorContains(t, err, "set Authorize: console.AlreadyAuthorized")
	_, err = console.New(st, console.Config{Authorize: console.AlreadyAuthorized, Others: map[string]*store.Store{"billing": nil}})
	assert.ErrorContains(t, err, `Others["billing"]`)
}

func TestOverview(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newSite(t, db, console.Config{})
		assert.Contains(t, s.get("").body, "Nothing has been measured yet")

		s.Pending(seed.Message{BizID: "late", Topic: "orders"})
		s.Backdate("outbox_message", "late", time.Now().Add(-90*time.Minute))
		s.Retrying(seed.Message{BizID: "retried", Topic: "orders", Error: "the broker is down"})
		s.Refused(seed.Message{BizID: "refused", Topic: "orders"})
		for _, consumer := range []string{"a", "b", "c"} {
			s.Dead(seed.Message{Consumer: consumer, BizID: "dead"})
			s.Applied(oncemill.Key{Consumer: consumer, BizType: "order", BizID: "done"})
		}
		s.Backdate("idempotent_record", "done", time.Now().Add(-3*time.Minute))
		s.run()
		testdb.Await(t, "the time before the start is charted", func() bool { return strings.Contains(s.get("").body, ": 0.3 applied/s<") })

		r := s.get("")
		assert.Equal(t, []string{"1", "1", "1", "2", "1"}, r.all(`<b>(\d+)</b>`), "each consumer's letters, then the topic's pending and parked rows")
		assert.Regexp(t, `class="late">1.h.[23]\d.min`, r.body)
		assert.Regexp(t, `: 5,\d\d\d s</title>`, r.body)
		assert.Contains(t, r.body, ": 2 pending</title>")
		assert.Contains(t, r.body, "the broker is down")
		assert.Empty(t, r.header.Get("Refresh"))
	})
}

func TestPagingKeepsTheFilter(t *testing.T) {
	t.Parallel()
	s := newSite(t, testdb.New(t, testdb.SQLite), console.Config{})
	assert.Contains(t, s.get("dead").body, "Nothing is parked")
	var want []string
	for i := range 110 {
		s.Dead(seed.Message{Consumer: "other", BizID: fmt.Sprint(i)})
		want = append(want, s.Dead(seed.Message{Consumer: awkward, BizID: fmt.Sprint(i)}).String())
	}
	slices.Reverse(want)

	r := s.get("dead?consumer=" + url.QueryEscape(awkwardShown))
	pages := [][]string{r.refs()}
	for range 2 {
		older := r.all(`href="([^"]+)#messages" rel="next"`)
		require.Len(t, older, 1)
		r = s.get(older[0])
		pages = append(pages, r.refs())
	}
	assert.Equal(t, [][]string{want[:50], want[50:100], want[100:]}, pages)
	assert.NotContains(t, r.body, `rel="next"`)
	assert.Equal(t, want[:50], s.get(r.all(`href="([^"]+)">Newest`)[0]).refs())
	assert.Contains(t, s.get("dead?source=outbox").body, "No parked message matches")
}

func TestAnyBytesStayText(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newSite(t, db, writable)
		m := seed.Message{Consumer: awkward, BizID: awkward, Topic: awkward, Error: awkward, Payload: awkward, Metadata: message.Metadata{awkward: awkward}}
		s.Dead(m)
		s.Refused(m)
		s.Retrying(m)
		s.Applied(oncemill.Key{Consumer: awkward, BizType: awkward, BizID: awkward})
		raw := url.QueryEscape(awkward)
		for _, r := range []reply{
			s.get(""), s.get("dead"), s.get("dead?error=" + raw), s.get("trace?id=" + raw), s.get("trace?id=+" + raw),
			s.get("message?ref=d1"), s.get("message?ref=o1"), s.post("discard?id="+raw, "ref=d1&ref=o1"),
			s.do(http.MethodGet, "message?ref="+raw, ""), s.do(http.MethodGet, "dead?source="+raw, ""),
		} {
			assert.Contains(t, r.body, "&lt;b id=x&gt;", r.url)
			assert.True(t, utf8.ValidString(r.body), r.url)
			for _, active := range []string{"<b id", "<script", "\x1b", "\u202e", "\x00", "\ufffd"} {
				assert.NotContains(t, r.body, active, r.url)
			}
			assert.Contains(t, r.header.Get("Content-Security-Policy"), "default-src 'none'")
		}
		for _, to := range s.get("dead").all(`href="(trace[^"]+)"`) {
			assert.Equal(t, []string{"dead", "parked", "pending", "applied"}, s.get(to).all(`<li class="(\w+)"`))
		}

		file := s.get("payload?ref=d1")
		assert.Equal(t, awkward, file.body)
		assert.Equal(t, "application/octet-stream", file.header.Get("Content-Type"))
		assert.Equal(t, `attachment; filename="d1.bin"`, file.header.Get("Content-Disposition"))
	})
}

func TestLargeMessagesMakeSmallPages(t *testing.T) {
	t.Parallel()
	s := newSite(t, testdb.New(t, testdb.SQLite), console.Config{})
	text, md := strings.Repeat("库", 1<<18), message.Metadata{}
	for i := range 250 {
		md[fmt.Sprint("h", i)] = "v"
	}
	md["a"] = text
	s.Dead(seed.Message{BizID: "text", Payload: text, Error: text, Metadata: md})
	s.Dead(seed.Message{BizID: "binary", Payload: "\x00" + text})

	r := s.get("message?ref=d1")
	assert.Contains(t, r.body, "786,432 bytes; the first 65,535 are shown", "a cut inside a character does not make it binary")
	assert.Contains(t, r.body, "and 51 more")
	assert.Contains(t, r.body, ">cut<")
	assert.Less(t, len(r.body), 128<<10)
	r = s.get("message?ref=d2")
	assert.Contains(t, r.body, "786,433 bytes, binary; the first 4,096 are shown")
	assert.Contains(t, r.body, "00000000  00 e5 ba 93")
	assert.Less(t, len(s.get("dead").body), 8<<10)
	assert.Len(t, s.get("payload?ref=d1").body, len(text))
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	t.Parallel()
	s := newSite(t, testdb.New(t, testdb.SQLite), console.Config{})
	for page, want := range map[string]struct {
		status int
		why    string
	}{
		"nothing":                              {http.StatusNotFound, "no such page"},
		"assets/layout.html":                   {http.StatusNotFound, "no such page"},
		"trace":                                {http.StatusBadRequest, "this one has 0"},
		"trace?id=" + strings.Repeat("x", 256): {http.StatusBadRequest, "this one has 256"},
		"trace?id=%zz":                         {http.StatusBadRequest, "invalid URL escape"},
		"dead?error=" + strings.Repeat("x", 1<<14): {http.StatusRequestURITooLong, "over 16384 bytes"},
		"dead?after=12":     {http.StatusBadRequest, "names no parked message"},
		"dead?source=kafka": {http.StatusBadRequest, "must be consumer or outbox"},
		"message?ref=d1":    {http.StatusNotFound, "is not parked"},
		"payload?ref=o1":    {http.StatusNotFound, "is not parked"},
	} {
		r := s.do(http.MethodGet, page, "")
		assert.Equal(t, want.status, r.status, "%.40s", page)
		assert.Contains(t, r.body, want.why, "%.40s", page)
	}
	assert.Equal(t, []string{"trace?id=A-1"}, s.get("trace?id=A-1+").all(`Try <a href="([^"]+)"`))
	assert.NotContains(t, s.get("dead?discarded=call+us").body, `role="status"`)
}

func TestEveryWayToMountIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, testdb.New(t, testdb.SQLite), console.Config{})
	for _, mount := range []struct{ strip, visit, want string }{
		{"", "/", "/"}, {"/ops", "/ops/", "/ops/"}, {"/ops/", "/ops/", "/ops/"}, {"/a/ops", "/a/ops", "/a/ops/"},
	} {
		server := httptest.NewServer(http.StripPrefix(mount.strip, s.console))
		t.Cleanup(server.Close)
		s.url = server.URL
		r := s.get(mount.visit)
		require.Equal(t, server.URL+mount.want, r.url)
		s.url = r.url
		assert.Contains(t, s.get("style.css").header.Get("Content-Type"), "text/css")
		assert.Equal(t, http.StatusOK, s.do(http.MethodHead, "dead", "").status)
	}
}

func TestPagesOutliveTheDatabase(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, direct *testdb.DB) {
		proxy, via := testenv.Proxy(t, direct.URL)
		db := testdb.Open(t, via)
		s := newSite(t, db, console.Config{QueryTimeout: time.Minute})
		s.Dead(seed.Message{BizID: "A", Topic: "orders"})
		s.run()
		testdb.Await(t, "there are charts", func() bool { return strings.Contains(s.get("").body, "<rect") })

		// Before the cut, whose dead connections stay in the pool and fail at once.
		proxy.Stall()
		hasty := serve(t, s.Store, console.Config{AllowChanges: true, QueryTimeout: 50 * time.Millisecond})
		for _, r := range []reply{hasty.do(http.MethodGet, "dead", ""), hasty.do(http.MethodGet, "trace?id=A", ""), hasty.post("replay", "ref=d1")} {
			assert.Equal(t, http.StatusServiceUnavailable, r.status)
			assert.Contains(t, r.body, "did not answer within 50ms")
		}

		proxy.Cut()
		r := s.do(http.MethodGet, "", "")
		assert.Equal(t, http.StatusServiceUnavailable, r.status)
		assert.Contains(t, r.body, "The database cannot be read")
		assert.Contains(t, r.body, "<rect")
		assert.NotContains(t, r.body, "<table", "no figure is better than a false 0")

		proxy.Restore()
		testdb.Await(t, "the list is back", func() bool { return slices.Equal(s.do(http.MethodGet, "dead", "").refs(), []string{"d1"}) })
	}, testdb.Postgres, testdb.MySQL)
}

func TestWaitingMessagesAndLeases(t *testing.T) {
	t.Parallel()
	s := newSite(t, testdb.New(t, testdb.SQLite), writable)
	m := seed.Message{Consumer: awkward, BizID: awkward, Error: awkward, Metadata: message.Metadata{oncemill.MetadataKey: "k"}}
	s.Waiting(m, tables.Retry{Pause: time.Hour})
	m.BizID = "A-2"
	s.Waiting(m, tables.Retry{Behind: true})
	s.Leased(m, time.Hour)

	overview, trace := s.get(""), s.get("trace?id=A-2")
	assert.Regexp(t, "<b>2</b>.*1 behind another", overview.body)
	assert.ElementsMatch(t, []string{"behind", "leased"}, trace.all(`class="badge ([\w-]+)"`))
	assert.Equal(t, []string{awkwardShown}, trace.all(`behind bizId</dt><dd><code>(.*?)</code>`))
	assert.NotContains(t, trace.body, `name="ref"`, "a waiting message cannot be replayed")
	assert.NotContains(t, overview.body+trace.body, "<script>")
	assert.Equal(t, http.StatusBadRequest, s.post("discard", "ref=w1&confirm=yes").status)
}
