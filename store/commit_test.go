package store_test

import (
	"context"
	"database/sql"
	"io"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/pgxconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/store"
)

// commitFault takes over a transaction in place of its COMMIT.
type commitFault func(tx dbconn.Tx, conn dbconn.Conn)

// lossyPool is a real pool on which the answer to one COMMIT is lost.
type lossyPool struct {
	dbconn.Pool
	next atomic.Pointer[commitFault]
}

func (p *lossyPool) Acquire(ctx context.Context) (dbconn.Conn, error) {
	conn, err := p.Pool.Acquire(ctx)
	return &lossyConn{Conn: conn, pool: p}, err
}

type lossyConn struct {
	dbconn.Conn
	pool  *lossyPool
	taken bool
}

func (c *lossyConn) Begin(ctx context.Context, level sql.IsolationLevel) (dbconn.Tx, error) {
	tx, err := c.Conn.Begin(context.WithoutCancel(ctx), level)
	return lossyTx{tx, c}, err
}

func (c *lossyConn) Discard() {
	if !c.taken {
		c.Conn.Discard()
	}
}

type lossyTx struct {
	dbconn.Tx
	conn *lossyConn
}

func (tx lossyTx) Commit(ctx context.Context) error {
	fault := tx.conn.pool.next.Swap(nil)
	if fault == nil {
		return tx.Tx.Commit(ctx)
	}
	tx.conn.taken = true
	(*fault)(tx.Tx, tx.conn.Conn)
	return io.ErrUnexpectedEOF
}

func TestAnUnansweredCommitIsClaimedAgain(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		pool := &lossyPool{Pool: dbconn.FromDB(db.DB)}
		if db.Native() {
			pool.Pool = pgxconn.FromPool(db.PgxPool())
		}
		e, err := engine.Open(t.Context(), pool, dialect.Handle(db.Dialect).Unwrap(), engine.Config{Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		st := engine.Into(new(store.Store), e)

		var commit commitFault = func(tx dbconn.Tx, conn dbconn.Conn) {
			assert.NoError(t, tx.Commit(t.Context()))
			conn.Discard()
		}
		for name, fault := range map[string]commitFault{
			"committed": commit,
			"not committed": func(tx dbconn.Tx, conn dbconn.Conn) {
				assert.NoError(t, tx.Rollback(t.Context()))
				conn.Discard()
			},
			"committed late": func(tx dbconn.Tx, conn dbconn.Conn) {
				go func() {
					db.AwaitWaiters(1)
					commit(tx, conn)
				}()
			},
		} {
			pool.next.Store(&fault)
			assert.True(t, apply(t, db, st, key(name)), name)
		}
		assert.Equal(t, testdb.Once("committed", "not committed", "committed late"), db.Ledger())

		pool.next.Store(&commit)
		err = st.InTx(t.Context(), func(ctx context.Context) error { return db.Effect(ctx, "unguarded") })
		require.ErrorContains(t, err, "may or may not")
		assert.Equal(t, 1, db.Ledger()["unguarded"], "without a key there is no safe way to run again")
	})
}

func TestALostConnectionIsNoFaultOfTheWork(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, direct *testdb.DB) {
		proxy, url := testenv.Proxy(t, direct.URL)
		db := testdb.Open(t, url)
		st := db.Store(store.Config{})
		_, err := st.Once(t.Context(), key("x"), func(ctx context.Context) error {
			require.NoError(t, db.Effect(ctx, "x"))
			proxy.Cut()
			return db.Effect(ctx, "x")
		})
		require.ErrorIs(t, err, oncemill.ErrUnavailable)
		_, err = st.Once(t.Context(), key("x"), func(context.Context) error { return nil })
		require.ErrorIs(t, err, oncemill.ErrUnavailable)

		proxy.Restore()
		runs := 0
		applied, err := st.Once(t.Context(), key("x"), func(ctx context.Context) error {
			if runs++; runs == 1 {
				proxy.Cut()
				proxy.Restore()
			}
			return db.Effect(ctx, "x")
		})
		assert.Equal(t, result{applied: true}, result{applied, err}, "a blip is ridden out")
		assert.Equal(t, testdb.Once("x"), direct.Ledger())

		_, err = st.Once(t.Context(), key("y"), func(context.Context) error { return io.ErrUnexpectedEOF })
		assert.NotErrorIs(t, err, oncemill.ErrUnavailable, "a network error from elsewhere is the work's own")
	}, testdb.Postgres, testdb.MySQL)
}
