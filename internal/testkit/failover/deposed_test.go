package failover_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
)

// A primary that is cut off does not know that it has been replaced. It answers
// reads on its open connections, and leaves each commit waiting for its standby.
func TestWorkLeavesAPrimaryThatWasCutOffAndReplaced(t *testing.T) {
	t.Parallel()
	for _, server := range []testenv.Service{testenv.Postgres, testenv.MySQL} {
		t.Run(string(server), func(t *testing.T) {
			t.Parallel()
			cluster := testenv.Private(t, server.Cluster())
			db := testdb.Open(t, cluster.URL())
			db.MustExec("CREATE TABLE ledger (entry " + map[string]string{testdb.Postgres: "bytea", testdb.MySQL: "BLOB"}[db.Kind] + " NOT NULL)")
			consuming, relaying := newService(db), newService(testdb.Open(t, cluster.URL()))
			deliver := consuming.stack(middleware.Config{MaxAttempts: 1}, consuming.effect)
			require.NoError(t, deliver(t.Context(), "before"))
			consuming.fillPool(t, 8)
			relaying.fillPool(t, 8)
			ctx := beforeTheLimit(t)
			relayed := background(func() error { return relaying.relay(ctx) })
			// The relay's outbox is empty, so after this row it has nothing to write.
			testdb.Await(t, "the relay has started", func() bool { return db.Count("outbox_sent_total") == 1 })
			blocked := newService(testdb.Open(t, cluster.URL()))
			unblocked := blockOwnStatements(ctx, t, blocked)

			cluster.Ctl("cut-off", "1")
			cluster.Ctl("promote")
			promoted := newService(testdb.Open(t, cluster.URL()))
			require.NoError(t, promoted.enqueue(ctx, "relayed"))

			assert.NoError(t, deliver(ctx, "after"))
			assert.NoError(t, <-relayed)
			for _, done := range unblocked {
				assert.NoError(t, <-done)
			}
			assert.Equal(t, testdb.Once("before", "after", "InTx", "no context", "single", "group"), promoted.Ledger())
			assert.True(t, blocked.hasLogged("server has been replaced"))
			for _, s := range []*service{consuming, relaying} {
				assert.True(t, s.hasLogged("waiting for the database to answer"))
			}
			cluster.Ctl("kill", "1") // or the pools would wait for it as they close
		})
	}
}

// blockOwnStatements starts each kind of work, whose own statement waits for a lock that only this server has.
func blockOwnStatements(ctx context.Context, t *testing.T, s *service) []<-chan error {
	t.Helper()
	s.MustExec("CREATE TABLE stock (id int PRIMARY KEY, n int)")
	s.MustExec("INSERT INTO stock VALUES (1, 0)")
	must(must(s.BeginTx(ctx, nil)).Exec("UPDATE stock SET n = 1 WHERE id = 1")) //nolint:noctx // It ends with its server.

	var begun sync.WaitGroup
	defer begun.Wait()
	work := func(id string) func(context.Context) error {
		begun.Add(1)
		begin := sync.OnceFunc(begun.Done)
		return func(ctx context.Context) error {
			if id == "no context" {
				ctx = context.WithoutCancel(ctx)
			}
			err := s.Effect(ctx, id)
			if begin(); err != nil {
				return err
			}
			return s.InTx(ctx, "UPDATE stock SET n = n + 1 WHERE id = 1")
		}
	}
	var done []<-chan error
	for _, id := range []string{"InTx", "no context"} {
		work := work(id)
		done = append(done, background(func() error { return s.store.InTx(ctx, work) }))
	}
	for id, size := range map[string]int{"single": 0, "group": 16} {
		work := work(id)
		deliver := s.stack(middleware.Config{GroupSize: size, MaxAttempts: 1, Timeout: time.Hour}, func(msg *message.Message) error {
			return work(msg.Context())
		})
		done = append(done, background(func() error { return deliver(ctx, id) }))
	}
	return done
}

func TestSlowWorkStaysOnAServerThatIsStillThePrimary(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, db *testdb.DB) {
		s, runs := newService(db), 0
		slow := func(ctx context.Context) error {
			runs++
			time.Sleep(3 * dbconn.Patience)
			return s.Effect(ctx, "slow")
		}
		require.NoError(t, s.store.InTx(t.Context(), slow))
		_, err := s.store.Once(t.Context(), key("x"), slow)
		require.NoError(t, err)
		assert.Equal(t, 2, runs)
	})
}
