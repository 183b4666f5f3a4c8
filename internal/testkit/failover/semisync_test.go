package failover_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
)

// At its default wait point, MariaDB shows a commit while it waits for the replica.
func TestNothingIsAckedThatASemiSynchronousReplicaLacks(t *testing.T) {
	t.Parallel()
	source := testenv.Reserve(t, testenv.MariaDB)
	source.Configure("log-bin = binlog\nserver-id = 1\ninnodb-buffer-pool-size = 32M\ninnodb-log-file-size = 8M")
	source.Start()
	admin, db := testdb.Open(t, source.URL()), testdb.Open(t, source.URL())
	db.MustExec("CREATE TABLE ledger (entry VARBINARY(600) NOT NULL)")
	db.SetMaxOpenConns(64)
	s := newService(db)
	all := promises(t, s, "a-", must(middleware.NewMemoryCache(100)))

	admin.MustExec("SET GLOBAL rpl_semi_sync_master_enabled = ON") // and no replica answers
	assert.Contains(t, s.diagnosis(t.Context()), "goes on without a replica")
	admin.MustExec("SET GLOBAL rpl_semi_sync_master_timeout = 3600000")
	assert.NotContains(t, s.diagnosis(t.Context()), "goes on without a replica")
	time.Sleep(time.Second) // for so long the store may remember that it was off
	requireWithheld(t, s, all)

	// A DBA ends the waits.
	ctx, stop := context.WithCancel(t.Context())
	killer := background(func() error {
		testdb.Await(t, "the test ends", func() bool {
			var id int64
			if admin.QueryRow("SELECT id FROM information_schema.processlist WHERE state LIKE 'Waiting for semi-sync%' AND time_ms > 200 ORDER BY rand()").Scan(&id) == nil {
				_, _ = admin.Exec(fmt.Sprint("KILL QUERY ", id))
			}
			return ctx.Err() != nil
		})
		return nil
	})
	requireWithheld(t, s, append(all, promise{"new", func(ctx context.Context) error { _, err := s.once(ctx, "new"); return err }, "ledger WHERE entry = 'new'"}))
	stop()
	require.NoError(t, <-killer)

	admin.MustExec("SET GLOBAL rpl_semi_sync_master_enabled = OFF")
	requireKept(t, all)
	assert.Equal(t, testdb.Once("new", "a-guard", "a-group", "a-once", "a-http", "a-token"), s.Ledger())
}
