package httpidem_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware/httpidem"
	"github.com/oncemill/oncemill/store"
)

// shop is one process of a service. Its ledger gets the key of each request that commits.
type shop struct {
	*testdb.DB
	store *store.Store
}

func newShop(db *testdb.DB) shop { return shop{db, db.Store(store.Config{})} }

// peer is another process on the same database.
func (s shop) peer(t *testing.T) shop { return newShop(testdb.Open(t, s.URL)) }

// handler makes the effect, and then leaves the response to answer.
func (s shop) handler(t *testing.T, cfg httpidem.Config, answer http.HandlerFunc) http.Handler {
	t.Helper()
	if !cfg.SharedKeys {
		cfg.Caller = func(r *http.Request) string { return r.Header.Get("User") }
	}
	guard, err := httpidem.New(s.store, cfg)
	require.NoError(t, err)
	return guard.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.Effect(r.Context(), r.Header.Get(httpidem.HeaderKey)); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		answer(w, r)
	}))
}

func (s shop) effects(key string) int { return s.Ledger()[key] }

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

var created = status(http.StatusCreated)

func request(key, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header.Set("User", "1")
	if key != "" {
		r.Header.Set(httpidem.HeaderKey, key)
	}
	return r
}

func send(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func post(h http.Handler, key string) *httptest.ResponseRecorder { return send(h, request(key, "tea")) }

func postLater(h http.Handler, key string) <-chan *httptest.ResponseRecorder {
	done := make(chan *httptest.ResponseRecorder, 1)
	go func() { done <- post(h, key) }()
	return done
}

func replayed(w *httptest.ResponseRecorder) bool {
	return w.Header().Get(httpidem.HeaderReplayed) == "true"
}

func assertFresh(t *testing.T, w *httptest.ResponseRecorder) {
	t.Helper()
	assert.Equal(t, http.StatusCreated, w.Code, w.Body.String())
	assert.False(t, replayed(w))
}

func assertProblem(t *testing.T, w *httptest.ResponseRecorder, code int, detail string) {
	t.Helper()
	require.Equal(t, code, w.Code, w.Body.String())
	assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
	var p struct {
		Status        int
		Title, Detail string
	}
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &p))
	assert.Equal(t, code, p.Status)
	assert.NotEmpty(t, p.Title)
	assert.Contains(t, p.Detail, detail)
}

// eachDB runs the cases in turn, on one database of each kind.
func eachDB(t *testing.T, cases map[string]func(*testing.T, shop), kinds ...string) {
	t.Helper()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newShop(db)
		for name, test := range cases {
			t.Run(name, func(t *testing.T) { test(t, s) })
		}
	}, kinds...)
}
