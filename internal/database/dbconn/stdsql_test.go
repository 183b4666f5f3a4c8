package dbconn_test

import (
	"context"
	"database/sql"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
)

func lookAt(any) error { return nil }

// With pgx's driver, database/sql closes the connection of every cancelled transaction.
func TestRawWhileACancelledTransactionClosesTheConnection(t *testing.T) {
	db := testdb.New(t, testdb.Postgres)
	pool := dbconn.FromDB(db.DB)
	for range 200 {
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		_, err = conn.Begin(ctx, sql.LevelDefault)
		require.NoError(t, err)

		require.NotPanics(t, func() {
			for cancel(); err == nil; err = conn.Raw(lookAt) {
				if runtime.GOMAXPROCS(0) == 1 {
					runtime.Gosched()
				}
			}
			conn.Discard()
		})
		require.ErrorIs(t, err, sql.ErrConnDone)
	}
	testdb.Await(t, "every connection is closed", func() bool { return db.Stats().InUse == 0 })
}

func TestRawPassesOnThePanicOfItsFunction(t *testing.T) {
	conn, err := dbconn.FromDB(testdb.New(t, testdb.SQLite).DB).Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Discard()
	require.PanicsWithValue(t, "ours", func() {
		_ = conn.Raw(func(any) error { panic("ours") })
	})
}
