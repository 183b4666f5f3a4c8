package testdb

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
)

// nativeSubtest names the subtest in which every PostgreSQL store is on a native pgx pool.
const nativeSubtest = "pgx"

var alsoNative bool

// AlsoOnPgx is called from a test file's init. It makes [Each] run what it runs
// on PostgreSQL a second time, with native pgx.
func AlsoOnPgx() { alsoNative = true }

// Native reports whether this database's stores are on native pgx.
func (db *DB) Native() bool {
	return db.Kind == Postgres && slices.Contains(strings.Split(db.tb.Name(), "/"), nativeSubtest)
}

// PgxPool returns a new native pool, with the size that db has now.
func (db *DB) PgxPool() *pgxpool.Pool {
	db.tb.Helper()
	cfg, err := pgxpool.ParseConfig(db.URL)
	require.NoError(db.tb, err)
	cfg.MaxConns = int32(cmp.Or(db.Stats().MaxOpenConnections, 16))
	pool, err := pgxpool.NewWithConfig(db.tb.Context(), cfg)
	require.NoError(db.tb, err)
	db.tb.Cleanup(pool.Close) // it waits for every connection, so a leak hangs the test
	return pool
}
