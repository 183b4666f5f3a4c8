package httpidem_test

import (
	"crypto/rand"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware/httpidem"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

func TestResponses(t *testing.T) {
	t.Parallel()
	eachDB(t, map[string]func(*testing.T, shop){
		"replay": testReplay, "another request": testAnotherRequest, "statuses": testStatuses, "callers": testCallers,
		"shared keys": testSharedKeys, "sizes": testSizes, "expiry": testExpiry, "optional key": testOptionalKey,
		"parsed upload": testParsedUpload, "drained body": testDrainedBody, "outbox": testOutbox,
	})
}

func testReplay(t *testing.T, s shop) {
	answer := func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Link"] = []string{rand.Text(), "\xff;="}
		w.Header()["Content-Type"] = nil
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusCreated)
		w.Header().Set("Too-Late", "1")
		_, _ = io.Copy(w, r.Body)
		assert.Error(t, http.NewResponseController(w).Flush())
	}
	body := strings.Repeat("\x00\xff'?", 10_000)
	first := send(s.handler(t, httpidem.Config{}, answer), request("replay", body))
	assertFresh(t, first)
	assert.Equal(t, body, first.Body.String())
	assert.NotContains(t, first.Header(), "Too-Late")

	again := send(s.peer(t).handler(t, httpidem.Config{}, answer), request(`"replay"`, body))
	assert.True(t, replayed(again))
	again.Header().Del(httpidem.HeaderReplayed)
	assert.Equal(t, first.Code, again.Code)
	assert.Equal(t, first.Header(), again.Header())
	assert.Equal(t, body, again.Body.String())
	assert.Equal(t, 1, s.effects("replay")+s.effects(`"replay"`))

	assertFresh(t, post(s.handler(t, httpidem.Config{}, created), "REPLAY"))
}

func testAnotherRequest(t *testing.T, s shop) {
	h := s.handler(t, httpidem.Config{}, created)
	assertFresh(t, post(h, "reused"))
	method, query := request("reused", "tea"), request("reused", "tea")
	method.Method, query.RequestURI = http.MethodPatch, "/orders?rush=1"
	for _, r := range []*http.Request{request("reused", "coffee"), method, query} {
		assertProblem(t, send(h, r), http.StatusUnprocessableEntity, "another method, URL or body")
	}
	assert.True(t, replayed(post(h, "reused")))
	assert.Equal(t, 1, s.effects("reused"))

	parsed := func(body string) *http.Request {
		r := request("form", body)
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		require.NoError(t, r.ParseForm())
		return r
	}
	assertFresh(t, send(h, parsed("qty=1")))
	assertProblem(t, send(h, parsed("qty=2")), http.StatusUnprocessableEntity, "")
}

// testParsedUpload has outer middleware, such as a CSRF check, consume the body.
func testParsedUpload(t *testing.T, s shop) {
	h := s.handler(t, httpidem.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if file, _, err := r.FormFile("invoice"); assert.NoError(t, err) {
			defer file.Close()
			_, _ = io.Copy(w, file)
		}
	})
	upload := func(name, content string) *httptest.ResponseRecorder {
		var body strings.Builder
		form := multipart.NewWriter(&body)
		must(io.WriteString(must(form.CreateFormFile("invoice", name)), content))
		require.NoError(t, form.Close())
		r := request("upload", body.String())
		r.Header.Set("Content-Type", form.FormDataContentType())
		require.NoError(t, r.ParseMultipartForm(1<<10))
		return send(h, r)
	}
	assert.Equal(t, "10 EUR", upload("a.txt", "10 EUR").Body.String())
	assert.True(t, replayed(upload("a.txt", "10 EUR")))
	assertProblem(t, upload("a.txt", "99 EUR"), http.StatusUnprocessableEntity, "")
	assertProblem(t, upload("b.txt", "10 EUR"), http.StatusUnprocessableEntity, "")
}

// Two requests would look alike, and the second get the first one's answer.
func testDrainedBody(t *testing.T, s shop) {
	r := request("drained", "10 EUR")
	require.NoError(t, r.ParseForm()) // which reads only a form
	must(io.ReadAll(r.Body))
	assertProblem(t, send(s.handler(t, httpidem.Config{}, created), r), http.StatusInternalServerError, "")
	assert.Zero(t, s.effects("drained"))
}

func testOutbox(t *testing.T, s shop) {
	box := must(outbox.New(s.store, outbox.Config{}))
	for _, c := range [][2]int{{http.StatusBadGateway, 0}, {http.StatusCreated, 1}, {http.StatusCreated, 1}} {
		w := post(s.handler(t, httpidem.Config{}, func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, box.Publish("orders", message.NewMessageWithContext(r.Context(), rand.Text(), nil)))
			w.WriteHeader(c[0])
		}), "outbox")
		assert.Equal(t, c[0], w.Code)
		assert.Equal(t, c[1], s.Count("outbox_message"))
	}
}

func testStatuses(t *testing.T, s shop) {
	for code, commits := range map[int]bool{204: true, 303: true, 402: true, 408: false, 425: false, 429: false, 500: false, 503: false} {
		key := "status-" + strconv.Itoa(code)
		assert.Equal(t, code, post(s.handler(t, httpidem.Config{}, status(code)), key).Code)
		assert.Equal(t, commits, s.effects(key) == 1, code)
		if again := post(s.handler(t, httpidem.Config{}, created), key); commits {
			assert.Equal(t, code, again.Code)
		} else {
			assertFresh(t, again)
		}
		assert.Equal(t, 1, s.effects(key), code)
	}
}

func setCookie(w http.ResponseWriter, r *http.Request) {
	w.Header().Add("Set-Cookie", "cart="+r.Header.Get("User"))
	_, _ = io.WriteString(w, r.Header.Get("User"))
}

// as sends a request behind middleware that sets a new cookie each time.
func as(h http.Handler, user, key, session string) *httptest.ResponseRecorder {
	r, w := request(key, "tea"), httptest.NewRecorder()
	r.Header.Set("User", user)
	w.Header().Add("Set-Cookie", "session="+session)
	h.ServeHTTP(w, r)
	return w
}

func testCallers(t *testing.T, s shop) {
	h := s.handler(t, httpidem.Config{}, setCookie)
	for round, session := range []string{"a", "b"} {
		// The first and the last would meet if caller and key were simply joined.
		for _, c := range [][2]string{{"1", "2k"}, {"2", "2k"}, {"12", "k"}} {
			w := as(h, c[0], c[1], session)
			assert.Equal(t, c[0], w.Body.String())
			assert.Equal(t, []string{"session=" + session, "cart=" + c[0]}, w.Header().Values("Set-Cookie"))
			assert.Equal(t, round == 1, replayed(w))
		}
	}
	assertProblem(t, as(h, "", "2k", "c"), http.StatusForbidden, "authenticated")
	assert.Equal(t, 2, s.effects("2k"))
}

func testSharedKeys(t *testing.T, s shop) {
	h := s.handler(t, httpidem.Config{SharedKeys: true}, setCookie)
	assert.Equal(t, []string{"session=a", "cart=1"}, as(h, "1", "shared", "a").Header().Values("Set-Cookie"))
	w := as(h, "2", "shared", "b")
	assert.True(t, replayed(w))
	assert.Equal(t, []string{"session=b"}, w.Header().Values("Set-Cookie"))
}

func testSizes(t *testing.T, s shop) {
	echo := func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }
	h := s.handler(t, httpidem.Config{}, echo)
	full := strings.Repeat("x", 1<<20)
	for range 2 {
		assert.Equal(t, len(full), send(h, request("full", full)).Body.Len())
	}
	chunked := request("long", full+"x")
	chunked.ContentLength = -1
	for _, r := range []*http.Request{request("long", full+"x"), chunked} {
		assertProblem(t, send(h, r), http.StatusRequestEntityTooLarge, "1048576 bytes")
	}
	small := httpidem.Config{MaxResponseBytes: 2}
	assertProblem(t, post(s.handler(t, small, echo), "long"), http.StatusInternalServerError, "limit of 2 bytes")
	assertProblem(t, post(s.handler(t, small, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("A", "bc") }), "long"),
		http.StatusInternalServerError, "limit of 2 bytes")
	assert.Zero(t, s.effects("long"))
}

func testExpiry(t *testing.T, s shop) {
	const short = "http_response WHERE status = 202"
	h := s.handler(t, httpidem.Config{Retention: time.Second}, status(http.StatusAccepted))
	post(h, "abandoned")
	post(h, "expiring")
	testdb.Await(t, "the key is new again", func() bool { return send(h, request("expiring", "coffee")).Code == http.StatusAccepted })
	assert.Equal(t, 2, s.effects("expiring"))
	require.Equal(t, 2, s.Count(short))

	lasting := s.handler(t, httpidem.Config{}, created) // a new guard sweeps at its first key
	assertFresh(t, post(lasting, "lasting"))
	assert.Less(t, s.Count(short), 2)
	assertFresh(t, post(s.handler(t, httpidem.Config{}, created), "sweeping"))
	assert.True(t, replayed(post(lasting, "lasting")))
}

func testOptionalKey(t *testing.T, s shop) {
	cfg := httpidem.Config{KeyOptional: true}
	assertFresh(t, post(s.handler(t, cfg, created), ""))
	assertFresh(t, post(s.handler(t, cfg, created), ""))
	assert.Equal(t, http.StatusBadGateway, post(s.handler(t, cfg, status(http.StatusBadGateway)), "").Code)
	assert.Equal(t, 2, s.effects(""))
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	s := newShop(testdb.New(t, testdb.SQLite))
	h := s.handler(t, httpidem.Config{}, created)
	assertProblem(t, post(h, ""), http.StatusBadRequest, "is missing")
	assertProblem(t, post(h, `"open`), http.StatusBadRequest, "closing quote")
	twice, cut := request("a", ""), request("a", "")
	twice.Header.Add(httpidem.HeaderKey, "b")
	cut.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	assertProblem(t, send(h, twice), http.StatusBadRequest, "more than once")
	assertProblem(t, send(h, cut), http.StatusBadRequest, "could not be read")

	guard, err := httpidem.New(s.store, httpidem.Config{SharedKeys: true})
	require.NoError(t, err)
	assertProblem(t, post(guard.Middleware(h), "nested"), http.StatusInternalServerError, "")
	assert.Empty(t, s.Ledger())

	get := guard.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, err := store.Tx(r.Context())
		assert.ErrorIs(t, err, store.ErrNoTx)
		w.WriteHeader(http.StatusTeapot)
	}))
	assert.Equal(t, http.StatusTeapot, send(get, httptest.NewRequest(http.MethodGet, "/", nil)).Code)

	for want, cfg := range map[string]httpidem.Config{
		"set Config.Caller": {},
		"both":              {SharedKeys: true, Caller: (*http.Request).UserAgent},
		"Retention":         {SharedKeys: true, Retention: 24},
		"Timeout":           {SharedKeys: true, Timeout: -1},
		"MaxRequestBytes":   {SharedKeys: true, MaxRequestBytes: -1},
		"MaxResponseBytes":  {SharedKeys: true, MaxResponseBytes: 1 << 30},
	} {
		_, err := httpidem.New(s.store, cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err = httpidem.New(nil, httpidem.Config{SharedKeys: true})
	assert.ErrorContains(t, err, "store is nil")
}
