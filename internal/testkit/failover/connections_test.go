package failover_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store/token"
)

// beforeTheLimit ends sooner than a wait that only the statement limit would end.
func beforeTheLimit(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(45*time.Second, cancel)
	t.Cleanup(func() { timer.Stop(); cancel() })
	return ctx
}

// eachAtOnce is testdb.Each for tests that mostly wait. The limit on parallel tests would make them take turns.
func eachAtOnce(t *testing.T, test func(t *testing.T, db *testdb.DB)) {
	t.Helper()
	t.Parallel()
	var done []<-chan error
	for name, kind := range map[string]string{"postgres": testdb.Postgres, "pgx": testdb.Postgres, "mysql": testdb.MySQL, "mariadb": testdb.MySQL} {
		done = append(done, background(func() error {
			t.Run(name, func(t *testing.T) { test(t, testdb.New(t, kind)) })
			return nil
		}))
	}
	for _, d := range done {
		<-d
	}
}

func TestAPoolOfSilentConnectionsIsReplaced(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, direct *testdb.DB) {
		proxy, address := testenv.Proxy(t, direct.URL)
		s := newService(testdb.Open(t, address))
		t.Cleanup(proxy.Cut) // or pgx would wait to say goodbye on each silent connection
		ctx := beforeTheLimit(t)

		s.fillPool(t, 8)
		proxy.LoseOpen()
		require.NoError(t, s.stack(middleware.Config{}, s.effect)(ctx, "guarded"))
		assert.True(t, s.hasLogged(`level=WARN msg="waiting for`))

		require.NoError(t, s.enqueue(ctx, "relayed"))
		s.fillPool(t, 8)
		proxy.LoseOpen()
		require.NoError(t, s.relay(ctx))
		assert.Equal(t, testdb.Once("guarded"), direct.Ledger())
	})
}

// The server keeps that transaction open, and its key locked.
func TestACommitThatNeverArrivesIsMadeAgain(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, direct *testdb.DB) {
		proxy, address := testenv.Proxy(t, direct.URL)
		db := testdb.Open(t, address)
		var lose atomic.Bool
		s := newHookedService(t, db, func(ctx context.Context, tx dbconn.Tx) error {
			if lose.Swap(false) {
				proxy.LoseOpen()
			}
			return tx.Commit(ctx)
		})
		t.Cleanup(proxy.Cut)
		lose.Store(true)
		require.NoError(t, s.stack(middleware.Config{}, s.effect)(beforeTheLimit(t), "x"))
		assert.Equal(t, testdb.Once("x"), direct.Ledger())
	})
}

func TestAClaimThatWaitsForALockIsLeftToWait(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, db *testdb.DB) {
		s := newService(db)
		var copyDone <-chan error
		_, err := s.store.Once(t.Context(), key("x"), func(ctx context.Context) error {
			copyDone = background(func() error { _, err := s.once(t.Context(), "x"); return err })
			testdb.Await(t, "the wait is logged", func() bool { return s.hasLogged("waiting for the database to answer") })
			e := engine.Of(s.store)
			testdb.Await(t, "the server shows the wait", func() bool {
				ages, visible, err := dialect.Handle(s.Dialect).Unwrap().(dialect.Networked).NewServer().Running(t.Context(), e.Pool())
				require.NoError(t, err)
				return visible && slices.ContainsFunc(ages, func(age time.Duration) bool { return age >= 2*dbconn.Patience })
			})
			return s.Effect(ctx, "x")
		})
		require.NoError(t, err)
		require.NoError(t, <-copyDone)
		assert.Equal(t, testdb.Once("x"), s.Ledger())
	})
}

// makeReadOnly turns n idle connections of the store read-only, as a demoted
// primary's are. New ones can write.
func makeReadOnly(t *testing.T, s *service, n int) {
	t.Helper()
	for range n {
		conn, err := s.raw.Acquire(t.Context())
		require.NoError(t, err)
		defer conn.Release()
		_, err = conn.Exec(t.Context(), map[string]string{
			testdb.Postgres: "SET default_transaction_read_only = on", testdb.MySQL: "SET SESSION TRANSACTION READ ONLY",
		}[s.Kind])
		require.NoError(t, err)
	}
}

func TestReadOnlyConnectionsAreDropped(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, db *testdb.DB) {
		s := newHookedService(t, db, nil)
		ctx := beforeTheLimit(t)
		makeReadOnly(t, s, 8)
		require.NoError(t, s.stack(middleware.Config{MaxAttempts: 1}, s.effect)(ctx, "guarded"))

		makeReadOnly(t, s, 8)
		_, err := must(token.New(s.store, token.Config{})).Issue(ctx, "form")
		require.NoError(t, err)

		require.NoError(t, s.enqueue(ctx, "relayed"))
		makeReadOnly(t, s, 8)
		require.NoError(t, s.relay(ctx))

		// With no claim, the first write is the caller's own.
		makeReadOnly(t, s, 8)
		require.NoError(t, s.store.InTx(ctx, func(ctx context.Context) error { return s.Effect(ctx, "unguarded") }))
		assert.Equal(t, testdb.Once("guarded", "unguarded"), s.Ledger())
	})
}

// A former primary refuses no read, and would show stale rows for ever.
func TestAReaderLeavesAReadOnlyServer(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, db *testdb.DB) {
		s := newHookedService(t, db, nil)
		makeReadOnly(t, s, 4)
		pool := engine.Of(s.store).Pool()
		testdb.Await(t, "the connections are dropped", func() bool {
			require.NoError(t, dbconn.QueryRow(t.Context(), pool, "SELECT 1", nil, new(int)))
			return s.hasLogged("dropping connections to a read-only database")
		})
	})
}

func TestATimedOutStatementFreesItsKey(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, db *testdb.DB) {
		s := newService(db)
		db.MustExec("CREATE TABLE stock (id int PRIMARY KEY, n int)")
		db.MustExec("INSERT INTO stock VALUES (1, 0)")
		blocker := must(db.BeginTx(t.Context(), nil))
		defer blocker.Rollback()
		must(blocker.Exec("UPDATE stock SET n = 1 WHERE id = 1"))

		ctx := beforeTheLimit(t)
		for id, statementCtx := range map[string]func(context.Context) context.Context{
			"with the context": func(ctx context.Context) context.Context { return ctx },
			"without it":       context.WithoutCancel,
		} {
			deliver := s.stack(middleware.Config{Timeout: short, MaxAttempts: 1}, func(msg *message.Message) error {
				return s.InTx(statementCtx(msg.Context()), "UPDATE stock SET n = 2 WHERE id = 1")
			})
			require.NoError(t, deliver(ctx, id), id)
			applied, err := s.once(ctx, id)
			require.NoError(t, err, id)
			assert.True(t, applied, id)
		}

		// The rest of its group does not wait for that statement either.
		grouped := s.stack(middleware.Config{GroupSize: 16, Timeout: 2 * short, MaxAttempts: 1}, func(msg *message.Message) error {
			if msg.UUID == "group 12" {
				return s.InTx(msg.Context(), "UPDATE stock SET n = 2 WHERE id = 1")
			}
			return s.effect(msg)
		})
		require.NoError(t, grouped(ctx, "the first, which goes alone"))
		var acks []<-chan error
		for i := range 24 {
			acks = append(acks, background(func() error { return grouped(ctx, fmt.Sprint("group ", i)) }))
		}
		for _, ack := range acks {
			require.NoError(t, <-ack)
		}
		assert.Equal(t, 1, db.Count("dead_letter WHERE biz_id = ?", []byte("group 12")))
		assert.True(t, s.hasLogged("the handler ran for over"))
		if db.Kind == testdb.MySQL {
			assert.True(t, s.hasLogged("ended the database session"))
		}
		require.NoError(t, blocker.Commit(), "the wrong session was ended")
	})
}

func TestTheServersTimeoutsUseNoAttempt(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, db *testdb.DB) {
		s := newService(db)
		// The server ends the session while the handler is busy with something else.
		limit, session, open := "SET idle_in_transaction_session_timeout = 20", "pg_backend_pid()", "pg_stat_activity WHERE pid = ?"
		if db.Kind == testdb.MySQL {
			limit, session, open = "SET wait_timeout = 1", "CONNECTION_ID()", "information_schema.processlist WHERE id = ?"
		}
		runs := 0
		require.NoError(t, s.stack(middleware.Config{MaxAttempts: 1}, func(msg *message.Message) error {
			ctx := msg.Context()
			err := s.effect(msg)
			if runs++; runs == 1 {
				var id int64
				require.NoError(t, dbconn.QueryRow(ctx, must(engine.ScopeFrom(ctx)).Tx, "SELECT "+session, nil, &id))
				require.NoError(t, s.InTx(ctx, limit))
				testdb.Await(t, "the session has gone", func() bool { return db.Count(open, id) == 0 })
			}
			return err
		})(beforeTheLimit(t), "x"))
		assert.Equal(t, testdb.Once("x"), s.Ledger())
	})
}

func TestWaitingMessagesLeaveSomeOfThePool(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ limit, share int }{"postgres": {8, 6}, "pgx": {4, 3}, "unlimited": {0, 32}} {
		t.Run(name, func(t *testing.T) {
			db := testdb.New(t, testdb.Postgres)
			db.SetMaxOpenConns(c.limit)
			s := newService(db)
			var inside, most atomic.Int64
			release := make(chan struct{})
			deliver := s.stack(middleware.Config{}, func(msg *message.Message) error {
				if n := inside.Add(1); n > int64(c.share) {
					most.Store(n)
				}
				defer inside.Add(-1)
				<-release
				return s.effect(msg)
			})
			var acks []<-chan error
			for i := range 40 {
				acks = append(acks, background(func() error { return deliver(t.Context(), string(rune('A'+i))) }))
			}
			testdb.Await(t, "the share is full", func() bool { return inside.Load() >= int64(c.share) })
			_, err := s.once(beforeTheLimit(t), "the service's own")
			close(release)
			require.NoError(t, err)
			for _, ack := range acks {
				require.NoError(t, <-ack)
			}
			assert.Zero(t, most.Load(), "so many handlers ran at once")
			assert.Len(t, s.Ledger(), 41)
		})
	}
}
