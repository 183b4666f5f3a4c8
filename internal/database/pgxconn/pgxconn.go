// Package pgxconn puts a native pgx pool behind the store's seam.
package pgxconn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// FromPool adapts a pgx pool.
func FromPool(p *pgxpool.Pool) dbconn.Pool { return pool{querier{p}, p} }

type querier struct {
	q interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	}
}

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := q.q.Exec(ctx, query, args...)
	return tag.RowsAffected(), translate(err)
}

func (q querier) Query(ctx context.Context, each func(dbconn.Scan) error, query string, args ...any) error {
	rows, err := q.q.Query(ctx, query, args...)
	if err != nil {
		return translate(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows.Scan); err != nil {
			return err
		}
	}
	return rows.Err()
}

func translate(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return dbconn.ErrTxDone
	}
	return err
}

type pool struct {
	querier
	pool *pgxpool.Pool
}

func (p pool) Acquire(ctx context.Context) (dbconn.Conn, error) {
	c, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{querier: querier{c}, conn: c, unwatch: func() bool { return true }}, nil
}

func (p pool) Stats() dbconn.Stats {
	s := p.pool.Stat()
	return dbconn.Stats{Limit: int(s.MaxConns()), Idle: int(s.IdleConns())}
}

type conn struct {
	querier
	conn *pgxpool.Conn
	// unwatch reports false if the socket has been closed under the transaction.
	unwatch func() bool
}

var levels = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelDefault: "", sql.LevelReadUncommitted: pgx.ReadUncommitted, sql.LevelReadCommitted: pgx.ReadCommitted,
	sql.LevelRepeatableRead: pgx.RepeatableRead, sql.LevelSnapshot: pgx.RepeatableRead, sql.LevelSerializable: pgx.Serializable,
}

func (c *conn) Begin(ctx context.Context, level sql.IsolationLevel) (dbconn.Tx, error) {
	isolation, ok := levels[level]
	if !ok {
		return nil, fmt.Errorf("PostgreSQL has no isolation level %s", level)
	}
	native, err := c.conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: isolation})
	if err != nil {
		return nil, err
	}
	// pgx ties no transaction to a context, and a handler may be using the
	// connection. The socket is the one part that another goroutine may close.
	socket := c.conn.Conn().PgConn().Conn()
	c.unwatch = context.AfterFunc(ctx, func() { _ = socket.Close() })
	return tx{querier{native}, native}, nil
}

func (c *conn) Raw(f func(any) error) error { return f(c.conn) }

func (c *conn) Release() {
	if !c.unwatch() {
		c.Discard()
		return
	}
	c.conn.Release()
}

func (c *conn) Discard() {
	c.unwatch()
	native := c.conn.Hijack()
	_ = native.PgConn().Conn().Close() // so that the farewell cannot block
	_ = native.Close(context.Background())
}

type tx struct {
	querier
	tx pgx.Tx
}

func (t tx) Commit(ctx context.Context) error   { return translate(t.tx.Commit(ctx)) }
func (t tx) Rollback(ctx context.Context) error { return translate(t.tx.Rollback(ctx)) }
func (t tx) Native() any                        { return t.tx }
