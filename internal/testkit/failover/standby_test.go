package failover_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/httpidem"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/store/token"
)

// short is how long a try that must not succeed is given.
const short = 500 * time.Millisecond

// promise is one way in which the library tells somebody that a thing is done.
type promise struct {
	name string
	// try returns nil if it has told them so.
	try func(ctx context.Context) error
	// rows has a row once try has committed what it would rest on.
	rows string
}

// promises returns every such way. Their effects are named after round.
func promises(t *testing.T, s *service, round string, cache middleware.Cache) []promise {
	t.Helper()
	entry := func(name string) string { return "ledger WHERE entry = '" + round + name + "'" }
	// A guard registers its consumer with its first message. That commit is not the one under test.
	registered := func(cfg middleware.Config, h message.NoPublishHandlerFunc) func(context.Context, string) error {
		const first = "first"
		deliver := s.stack(cfg, func(msg *message.Message) error {
			if msg.UUID == first {
				return nil
			}
			return h(msg)
		})
		require.NoError(t, deliver(t.Context(), first))
		return deliver
	}
	guarded := func(name string, cfg middleware.Config) promise {
		deliver := registered(cfg, s.effect)
		return promise{name, func(ctx context.Context) error { return deliver(ctx, round+name) }, entry(name)}
	}
	refuse := registered(middleware.Config{}, func(*message.Message) error { return oncemill.Permanent(errors.New("refused")) })

	web := must(httpidem.New(s.store, httpidem.Config{SharedKeys: true})).Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.Effect(r.Context(), round+"http") != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))

	// The form's token and the leased effect's mark are the commits under test, so
	// what comes before them is done while the standby is there.
	tokens := must(token.New(s.store, token.Config{}))
	form := must(tokens.Issue(t.Context(), "form"))
	holding, mayFinish := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(holding); <-mayFinish })
	leased := must(lease.NewGuard(lease.SQL(s.store), lease.Config{Consumers: consumers, TTL: time.Hour})).Middleware(
		func(*message.Message) ([]*message.Message, error) { hold(); return nil, nil })
	holder := background(func() error { _, err := leased(order(t.Context(), round+"lease")); return err })
	<-holding
	finish := sync.OnceFunc(func() { close(mayFinish) })

	return []promise{
		guarded("guard", middleware.Config{Cache: cache}),
		guarded("group", middleware.Config{GroupSize: 8}),
		{"once", func(ctx context.Context) error { _, err := s.once(ctx, round+"once"); return err }, entry("once")},
		{"settle", func(ctx context.Context) error { _, err := s.store.Settle(ctx, key(round+"settle")); return err },
			"idempotent_record WHERE biz_id = '" + round + "settle'"},
		{"letter", func(ctx context.Context) error { return refuse(ctx, round+"letter") }, "dead_letter WHERE biz_id = '" + round + "letter'"},
		{"http", func(ctx context.Context) error {
			r, w := httptest.NewRequestWithContext(ctx, http.MethodPost, "/orders", nil), httptest.NewRecorder()
			r.Header.Set(httpidem.HeaderKey, round)
			if web.ServeHTTP(w, r); w.Code != http.StatusOK {
				return fmt.Errorf("status %d", w.Code)
			}
			return nil
		}, entry("http")},
		{"token", func(ctx context.Context) error {
			err := s.store.InTx(ctx, func(ctx context.Context) error {
				if err := tokens.Consume(ctx, "form", form); err != nil {
					return err
				}
				return s.Effect(ctx, round+"token")
			})
			if errors.Is(err, token.ErrInvalid) { // "you have sent this form already"
				return nil
			}
			return err
		}, entry("token")},
		{"lease", func(ctx context.Context) error {
			finish()
			select {
			case err := <-holder:
				return err
			default:
				_, err := leased(order(ctx, round+"lease"))
				return err
			}
		}, "effect_lease WHERE done = 1 AND biz_id = '" + round + "lease'"},
		{"relay", func(ctx context.Context) error {
			produced := background(func() error { return s.enqueue(ctx, round) })
			defer func() { <-produced }()
			return s.relay(ctx)
		}, "outbox_message"},
	}
}

// each runs f for all the promises at once.
func each(all []promise, f func(promise)) {
	var wg sync.WaitGroup
	for _, p := range all {
		wg.Go(func() { f(p) })
	}
	wg.Wait()
}

// requireKept has every promise made twice, the second time as a repeat.
func requireKept(t *testing.T, all []promise) {
	t.Helper()
	each(all, func(p promise) {
		assert.NoError(t, p.try(t.Context()), p.name)
		assert.NoError(t, p.try(t.Context()), p.name)
	})
}

// requireWithheld tries each promise until its commit can be seen, and once more.
func requireWithheld(t *testing.T, s *service, all []promise) {
	t.Helper()
	each(all, func(p promise) {
		for limit, seen := short/2, false; !seen; {
			if seen = s.Count(p.rows) > 0; seen {
				limit = short
			} else {
				limit += short / 2
			}
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			err := p.try(ctx)
			cancel()
			if !assert.Error(t, err, "%s: done, although the standby lacks it", p.name) || !assert.Less(t, limit, 30*short, p.name) {
				return
			}
		}
	})
}

// schemaOn makes an empty PostgreSQL schema on a private server.
func schemaOn(t *testing.T, server *testenv.Server, options ...string) *testdb.DB {
	t.Helper()
	name := testenv.Name("t")
	address := testdb.WithOption(t, server.URL(), "search_path", name)
	for i := 0; i < len(options); i += 2 {
		address = testdb.WithOption(t, address, options[i], options[i+1])
	}
	db := testdb.Open(t, address)
	db.MustExec("CREATE SCHEMA " + name + "; CREATE TABLE ledger (entry bytea NOT NULL)")
	return db
}

// keepRunning runs a DBA's statement over and over, until stop is called.
func keepRunning(admin *testdb.DB, statement string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := background(func() error {
		for ctx.Err() == nil {
			_, _ = admin.ExecContext(ctx, statement)
			time.Sleep(40 * time.Millisecond)
		}
		return nil
	})
	return func() { cancel(); <-done }
}

func TestNothingIsAckedThatASynchronousStandbyLacks(t *testing.T) {
	t.Parallel()
	const small = "shared_buffers = 32MB\n"
	primary, standby := testenv.Reserve(t, testenv.Postgres), testenv.Reserve(t, testenv.Postgres)
	primary.Configure(small)
	primary.Start()
	standby.Configure(small + "primary_conninfo = '" + primary.URL() + "'")
	standby.Start()
	admin := testdb.Open(t, primary.URL())
	// The standby becomes synchronous after the store has started, as under Patroni.
	waitFor := func(names, state string) {
		admin.MustExec("ALTER SYSTEM SET synchronous_standby_names = '" + names + "'")
		admin.MustExec("SELECT pg_reload_conf()")
		testdb.Await(t, "the standby is "+state, func() bool { return admin.Count("pg_stat_replication WHERE sync_state = ?", state) == 1 })
	}
	cache := must(middleware.NewMemoryCache(100))
	const waiters = "(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

	t.Run("a standby that is named while a handler runs and its copy waits", func(t *testing.T) {
		s := newService(schemaOn(t, primary))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		running, proceed := make(chan struct{}), make(chan struct{})
		first := background(func() error {
			_, err := s.store.Once(ctx, key("x"), func(ctx context.Context) error { close(running); <-proceed; return s.Effect(ctx, "x") })
			return err
		})
		<-running
		second := background(func() error { _, err := s.once(ctx, "x"); return err })
		testdb.Await(t, "the copy waits", func() bool { return admin.Count("pg_stat_activity WHERE wait_event_type = 'Lock'") == 1 })
		waitFor("nobody", "async")
		defer waitFor("", "async")
		testdb.Await(t, "commits wait", func() bool {
			limited, cancel := context.WithTimeout(ctx, short)
			defer cancel()
			_, err := admin.ExecContext(limited, "SELECT pg_logical_emit_message(true, 'test', '')")
			return err != nil
		})
		close(proceed)
		testdb.Await(t, "both wait for the standby", func() bool {
			admin.MustExec("SELECT pg_cancel_backend" + waiters + " AND query = 'commit'")
			return len(first)+len(second) > 0 || admin.Count("pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%''oncemill''%'") == 2
		})
		cancel()
		assert.Error(t, <-first)
		assert.Error(t, <-second)
	})

	t.Run("pgx", func(t *testing.T) {
		s := newService(schemaOn(t, primary))
		waitFor("*", "sync")
		all := promises(t, s, "a-", cache)
		const missing = "no synchronous standby is connected"
		assert.NotContains(t, s.diagnosis(t.Context()), missing)
		standby.Kill()
		defer keepRunning(admin, "SELECT pg_cancel_backend"+waiters)()
		requireWithheld(t, s, all)

		assert.Contains(t, s.diagnosis(t.Context()), missing)

		standby.Start()
		requireKept(t, all)
		assert.Equal(t, testdb.Once("a-guard", "a-group", "a-once", "a-http", "a-token"), s.Ledger())
	})

	// This session would hide the warning, and later skips the wait too.
	db := schemaOn(t, primary, "client_min_messages", "error")
	s := newService(db)
	db.MustExec("ALTER ROLE oncemill SET synchronous_commit = off")
	db.SetMaxIdleConns(0)
	db.SetMaxIdleConns(16)
	requireKept(t, promises(t, s, "b-", cache))
	ourCancel, dbaCancel, terminate := promises(t, s, "c-", cache), promises(t, newWrappedService(t, db), "d-", cache), promises(t, s, "e-", cache)
	standby.Kill()

	stop := keepRunning(admin, "SELECT pg_cancel_backend"+waiters+" AND query LIKE '%effect_lease%'") // a mark outlasts its message
	requireWithheld(t, s, ourCancel)
	stop()
	stop = keepRunning(admin, "SELECT pg_cancel_backend"+waiters)
	requireWithheld(t, s, dbaCancel)
	stop()
	stop = keepRunning(admin, "SELECT pg_terminate_backend"+waiters)
	requireWithheld(t, s, terminate)
	stop()
	primary.Restart()
	testdb.Await(t, "the pool has reconnected", func() bool {
		db.SetMaxIdleConns(0)
		return db.Ping() == nil
	})
	db.SetMaxIdleConns(16)
	requireWithheld(t, s, ourCancel)

	primary.Kill()
	standby.Start()
	standby.Ctl("-c", "SELECT pg_promote()", "-c", "ALTER ROLE oncemill RESET synchronous_commit")
	address := must(url.Parse(db.URL))
	address.Host = must(url.Parse(standby.URL())).Host
	promoted := newService(testdb.Open(t, address.String()))
	acked := []string{"b-guard", "b-group", "b-once", "b-http", "b-token"}
	require.Equal(t, testdb.Once(acked...), promoted.Ledger(), "the standby has all that was acked, and nothing else")
	redeliver := promoted.stack(middleware.Config{Cache: cache}, promoted.effect)
	for _, id := range []string{"b-guard", "c-guard", "d-guard", "e-guard"} {
		require.NoError(t, redeliver(t.Context(), id))
	}
	assert.Equal(t, testdb.Once(append(acked, "c-guard", "d-guard", "e-guard")...), promoted.Ledger())
}

func TestAConfirmationIsSentOnlyIfNeededAndOnlyToTheSameServer(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := newService(db)
		e := engine.Of(s.store)
		conn := must(e.Pool().Acquire(t.Context()))
		defer conn.Release()
		server := dialect.Handle(s.Dialect).Unwrap().(dialect.Networked).NewServer()
		_, receipt, err := server.Write(t.Context(), conn, "DELETE FROM ledger", nil)
		require.NoError(t, err)
		receipt.Started++
		require.NoError(t, server.Confirm(t.Context(), conn, receipt, ""), "there is no standby")
		receipt.Settled = false
		require.ErrorContains(t, server.Confirm(t.Context(), conn, receipt, ""), "another server")
	}, testdb.Postgres)
}
