package httpidem_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/testkit/testchild"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware/httpidem"
	"github.com/oncemill/oncemill/store"
)

func TestFaults(t *testing.T) {
	t.Parallel()
	eachDB(t, map[string]func(*testing.T, shop){
		"still running": testStillRunning, "stampede": testStampede, "panic": testPanic, "timeout": testTimeout,
		"client gone": testClientGone, "own commit": testOwnCommit, "swallowed rollback": testSwallowedRollback, "SIGKILL": testKill,
		"failed statement": testFailedStatement,
	})
}

// retry posts as a client would, until the key is no longer busy.
func retry(t *testing.T, h http.Handler, key string) (w *httptest.ResponseRecorder) {
	t.Helper()
	testdb.Await(t, "the key is free", func() bool {
		w = post(h, key)
		return w.Code != http.StatusConflict && w.Code != http.StatusServiceUnavailable
	})
	return w
}

func testStillRunning(t *testing.T, s shop) {
	peer := s.peer(t).handler(t, httpidem.Config{}, created)
	entered, release := make(chan struct{}), make(chan struct{})
	h := s.handler(t, httpidem.Config{}, func(w http.ResponseWriter, r *http.Request) {
		close(entered)
		<-release
		created(w, r)
	})
	first := postLater(h, "running")
	<-entered
	w := post(h, "running")
	assertProblem(t, w, http.StatusConflict, "still running")
	assert.Equal(t, "1", w.Header().Get("Retry-After"))
	if s.Kind != testdb.SQLite { // there a second process waits, as for any write
		assertProblem(t, post(peer, "running"), http.StatusConflict, "still running")
		assertFresh(t, post(peer, "neighbour"))
	}
	close(release)
	assertFresh(t, <-first)
	assert.True(t, replayed(post(peer, "running")))
	assert.Equal(t, 1, s.effects("running"))
}

// testStampede races three processes for new keys, and then for the same keys once they have expired.
func testStampede(t *testing.T, s shop) {
	const keys = 4
	for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelRepeatableRead, sql.LevelSerializable} {
		var servers [3]http.Handler
		for i := range servers {
			db := testdb.Open(t, s.URL)
			servers[i] = shop{db, db.Store(store.Config{Isolation: level})}.handler(t, httpidem.Config{}, created)
		}
		key := func(i int) string { return fmt.Sprintf("stampede-%d-%d", level, i) }
		for round := 1; round <= 2; round++ {
			var wg sync.WaitGroup
			for i := range 6 * keys {
				wg.Go(func() {
					// A handler that meets a serialization failure answers 500, which invites a retry too.
					testdb.Await(t, "the order is made", func() bool { return post(servers[i%3], key(i/6)).Code == http.StatusCreated })
				})
			}
			wg.Wait()
			for i := range keys {
				assert.Equal(t, round, s.effects(key(i)), level)
			}
			s.MustExec("UPDATE http_response SET expires_at = " + map[bool]string{true: "0", false: "'2000-01-01'"}[s.Kind == testdb.SQLite])
		}
	}
}

// testFailedStatement answers 4xx after an error, which on PostgreSQL has ended the transaction.
func testFailedStatement(t *testing.T, s shop) {
	w := post(s.handler(t, httpidem.Config{}, func(w http.ResponseWriter, r *http.Request) {
		assert.Error(t, s.InTx(r.Context(), "INSERT INTO ledger (entry) VALUES (NULL)"))
		w.WriteHeader(http.StatusBadRequest)
	}), "failed")
	if s.Kind == testdb.Postgres {
		assertProblem(t, w, http.StatusInternalServerError, "")
		assertFresh(t, post(s.handler(t, httpidem.Config{}, created), "failed"))
	} else {
		assert.Equal(t, http.StatusBadRequest, w.Code)
	}
	assert.Equal(t, 1, s.effects("failed"))
}

func testPanic(t *testing.T, s shop) {
	peer := s.peer(t).handler(t, httpidem.Config{}, created)
	w := post(s.handler(t, httpidem.Config{}, func(w http.ResponseWriter, r *http.Request) {
		created(w, r)
		panic("secret")
	}), "panic")
	assertProblem(t, w, http.StatusInternalServerError, "")
	assert.NotContains(t, w.Body.String(), "secret")
	assertProblem(t, post(s.handler(t, httpidem.Config{}, status(7)), "panic"), http.StatusInternalServerError, "")
	abort := s.handler(t, httpidem.Config{}, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	assert.PanicsWithValue(t, http.ErrAbortHandler, func() { post(abort, "panic") })

	assertFresh(t, post(peer, "panic"))
	assert.Equal(t, 1, s.effects("panic"))
}

func testTimeout(t *testing.T, s shop) {
	w := post(s.handler(t, httpidem.Config{Timeout: 200 * time.Millisecond}, func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		// While this handler dawdles, others can write.
		assertFresh(t, retry(t, s.handler(t, httpidem.Config{}, created), "beside"))
		created(w, r)
	}), "slow")
	assert.GreaterOrEqual(t, w.Code, http.StatusInternalServerError)
	assertFresh(t, retry(t, s.peer(t).handler(t, httpidem.Config{}, created), "slow"))
	assert.Equal(t, 1, s.effects("slow"))
}

func testClientGone(t *testing.T, s shop) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w := send(s.handler(t, httpidem.Config{}, func(http.ResponseWriter, *http.Request) { cancel() }), request("gone", "tea").WithContext(ctx))
	assertProblem(t, w, http.StatusServiceUnavailable, "")
	assertFresh(t, retry(t, s.peer(t).handler(t, httpidem.Config{}, created), "gone"))
	assert.Equal(t, 1, s.effects("gone"))
}

func testOwnCommit(t *testing.T, s shop) {
	assertProblem(t, post(s.handler(t, httpidem.Config{}, func(_ http.ResponseWriter, r *http.Request) {
		tx, _ := store.Tx(r.Context())
		_ = tx.Commit()
	}), "own"), http.StatusInternalServerError, "")
	if again := retry(t, s.handler(t, httpidem.Config{}, created), "own"); s.Kind == testdb.SQLite { // it vetoes the commit
		assertFresh(t, again)
	} else {
		assertProblem(t, again, http.StatusInternalServerError, "will not be run again")
	}
	assert.Equal(t, 1, s.effects("own"))
}

func testSwallowedRollback(t *testing.T, s shop) {
	assertProblem(t, post(s.handler(t, httpidem.Config{}, func(w http.ResponseWriter, r *http.Request) {
		_ = s.InTx(r.Context(), "ROLLBACK")
		created(w, r)
	}), "swallowed"), http.StatusInternalServerError, "")
	assertFresh(t, retry(t, s.handler(t, httpidem.Config{}, created), "swallowed"))
	assert.Equal(t, 1, s.effects("swallowed"))
}

func TestCommitWithoutAnswer(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		direct := newShop(db)
		proxy, url := testenv.Proxy(t, db.URL)
		far := testdb.Open(t, url)
		// A deferred trigger holds the COMMIT up on the server, for the cut to land in.
		db.MustExec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN PERFORM pg_advisory_xact_lock(hashtext(current_schema())); RETURN NULL; END'`)
		db.MustExec("CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON ledger INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()")
		gate, err := db.Begin()
		require.NoError(t, err)
		defer gate.Rollback()
		_, err = gate.Exec("SELECT pg_advisory_xact_lock(hashtext(current_schema()))")
		require.NoError(t, err)

		h := newShop(far).handler(t, httpidem.Config{}, created)
		first := postLater(h, "doubt")
		testdb.Await(t, "the commit waits", func() bool {
			return db.Count("pg_stat_activity WHERE application_name = current_schema() AND wait_event = 'advisory'") > 0
		})
		proxy.DropReplies()
		require.NoError(t, gate.Rollback())
		testdb.Await(t, "it has committed", func() bool { return direct.effects("doubt") == 1 })
		proxy.Cut()
		assertProblem(t, <-first, http.StatusServiceUnavailable, "may or may not")
		assertProblem(t, post(h, "outage"), http.StatusServiceUnavailable, "")

		proxy.Restore()
		assert.True(t, replayed(retry(t, h, "doubt")))
		assert.Equal(t, testdb.Once("doubt"), db.Ledger())
	}, testdb.Postgres)
}

func init() {
	testchild.Role("server", func(args []string) error {
		url, point := args[0], args[1]
		db, dialect, err := dburl.Open(url)
		if err != nil {
			return err
		}
		st, err := store.New(context.Background(), db, dialect, store.Config{})
		if err != nil {
			return err
		}
		guard, err := httpidem.New(st, httpidem.Config{Caller: func(*http.Request) string { return "1" }})
		if err != nil {
			return err
		}
		kind, _ := dburl.Name(url)
		w := post(guard.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := (&testdb.DB{Kind: kind}).Effect(r.Context(), point); err != nil {
				panic(err)
			}
			if scope, _ := engine.ScopeFrom(r.Context()); point == "before-commit" {
				testchild.Hang()
			} else {
				scope.Tx.AfterCommit(testchild.Hang)
			}
			created(w, r)
		})), point)
		return errors.New(w.Body.String())
	})
}

func testKill(t *testing.T, s shop) {
	h := s.handler(t, httpidem.Config{}, created)
	for point, committed := range map[string]bool{"before-commit": false, "after-commit": true} {
		testchild.Start(t, "server", s.URL, point)()
		w := retry(t, h, point)
		assert.Equal(t, http.StatusCreated, w.Code)
		assert.Equal(t, committed, replayed(w), point)
		assert.Equal(t, 1, s.effects(point), point)
	}
}
