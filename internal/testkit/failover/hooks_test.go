package failover_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/pgxconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

// commitHook runs in place of each COMMIT.
type commitHook func(ctx context.Context, tx dbconn.Tx) error

// newHookedService also keeps the pool that is under the store. hook may be nil.
func newHookedService(t *testing.T, db *testdb.DB, hook commitHook) *service {
	t.Helper()
	s := &service{DB: db, raw: dbconn.FromDB(db.DB)}
	if db.Native() {
		s.raw = pgxconn.FromPool(db.PgxPool())
	}
	pool := s.raw
	if hook != nil {
		pool = hookedPool{pool, hook}
	}
	e, err := engine.Open(t.Context(), pool, dialect.Handle(db.Dialect).Unwrap(), engine.Config{Logger: slog.New(slog.NewTextHandler(s, nil))})
	require.NoError(t, err)
	s.store = engine.Into(new(store.Store), e)
	return s
}

// newWrappedService has a PostgreSQL driver that hides pgx, as tracing libraries do.
func newWrappedService(t *testing.T, db *testdb.DB) *service {
	t.Helper()
	pool := sql.OpenDB(wrappingConnector{stdlib.GetConnector(*must(pgx.ParseConfig(db.URL)))})
	pool.SetMaxIdleConns(16)
	t.Cleanup(func() { _ = pool.Close() })
	s := &service{DB: db}
	s.store = must(store.New(t.Context(), pool, db.Dialect, store.Config{Logger: slog.New(slog.NewTextHandler(s, nil))}))
	return s
}

type wrappingConnector struct{ driver.Connector }

type standardConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.SessionResetter
}

func (c wrappingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return struct{ standardConn }{conn.(standardConn)}, nil
}

type hookedPool struct {
	dbconn.Pool
	hook commitHook
}

func (p hookedPool) Acquire(ctx context.Context) (dbconn.Conn, error) {
	conn, err := p.Pool.Acquire(ctx)
	return hookedConn{conn, p.hook}, err
}

type hookedConn struct {
	dbconn.Conn
	hook commitHook
}

func (c hookedConn) Begin(ctx context.Context, level sql.IsolationLevel) (dbconn.Tx, error) {
	tx, err := c.Conn.Begin(ctx, level)
	return hookedTx{tx, c.hook}, err
}

type hookedTx struct {
	dbconn.Tx
	hook commitHook
}

func (tx hookedTx) Commit(ctx context.Context) error { return tx.hook(ctx, tx.Tx) }
