package failover_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

			cluster.Ctl("cut-off", "1")
			cluster.Ctl("promote")
			promoted := newService(testdb.Open(t, cluster.URL()))
			require.NoError(t, promoted.enqueue(ctx, "relayed"))

			assert.NoError(t, deliver(ctx, "after"))
			assert.NoError(t, <-relayed)
			assert.Equal(t, testdb.Once("before", "after"), promoted.Ledger())
			for _, s := range []*service{consuming, relaying} {
				assert.True(t, s.hasLogged("waiting for the database to answer"))
			}
			cluster.Ctl("kill", "1") // or the pools would wait for it as they close
		})
	}
}
