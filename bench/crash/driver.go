//go:build linux

package main

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"net/url"
	"strings"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	sqlitedriver "modernc.org/sqlite"

	"github.com/oncemill/oncemill/internal/database/dsn"
	"github.com/oncemill/oncemill/internal/database/dsn/mysqldsn"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/mysql"
	"github.com/oncemill/oncemill/store/postgres"
	"github.com/oncemill/oncemill/store/sqlite"
)

// aroundCommit is called in place of a driver's Commit.
type aroundCommit func(commit func() error) error

// openWrapped opens a database through its real driver, wrapped to see commits.
// Unless it is 0, timeout bounds what may have no context: connecting, and a COMMIT on MySQL.
func openWrapped(rawURL string, timeout time.Duration, around aroundCommit) (*sql.DB, store.Dialect, error) {
	kind, err := dburl.Name(rawURL)
	if err != nil {
		return nil, store.Dialect{}, err
	}
	switch kind {
	case "postgres":
		cfg, err := pgx.ParseConfig(rawURL)
		if err != nil {
			return nil, store.Dialect{}, dsn.ErrMalformed
		}
		cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, timeout)
		return sql.OpenDB(connector{stdlib.GetConnector(*cfg), around}), postgres.Dialect(), nil
	case "mysql":
		cfg, err := mysqldsn.Parse(rawURL)
		if err != nil {
			return nil, store.Dialect{}, err
		}
		cfg.Logger, cfg.ReadTimeout = &mysqldriver.NopLogger{}, cmp.Or(cfg.ReadTimeout, timeout)
		inner, err := mysqldriver.NewConnector(cfg)
		if err != nil {
			return nil, store.Dialect{}, err
		}
		return sql.OpenDB(connector{inner, around}), mysql.Dialect(), nil
	}
	file := sqliteFile(strings.TrimPrefix(strings.TrimPrefix(rawURL, "sqlite:"), "//"))
	return sql.OpenDB(connector{file, around}), sqlite.Dialect(), nil
}

// sqliteFile connects with the settings of [sqlite.Open].
type sqliteFile string

func (sqliteFile) Driver() driver.Driver { return &sqlitedriver.Driver{} }

func (f sqliteFile) Connect(context.Context) (driver.Conn, error) {
	return f.Driver().Open("file:" + url.PathEscape(string(f)) +
		"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate")
}

type connector struct {
	driver.Connector
	around aroundCommit
}

// Connect keeps each driver's optional methods in sight, since database/sql and
// the store both look for them.
func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	switch conn := conn.(type) {
	case postgresConn:
		return struct {
			postgresConn
			beginner
		}{conn, beginner{conn, c.around}}, nil
	case sqliteConn:
		return struct {
			sqliteConn
			beginner
		}{conn, beginner{conn, c.around}}, nil
	case mysqlConn:
		return struct {
			mysqlConn
			beginner
		}{conn, beginner{conn, c.around}}, nil
	}
	_ = conn.Close()
	return nil, fmt.Errorf("cannot wrap a %T", conn)
}

type (
	anyConn interface {
		driver.Conn
		driver.ConnPrepareContext
		driver.ExecerContext
		driver.QueryerContext
		driver.Pinger
		driver.SessionResetter
	}
	postgresConn interface {
		anyConn
		driver.NamedValueChecker
		Conn() *pgx.Conn
	}
	mysqlConn interface {
		anyConn
		driver.NamedValueChecker
		driver.Validator
	}
	sqliteConn interface {
		anyConn
		driver.Validator
		sqlitedriver.HookRegisterer
	}
)

type beginner struct {
	conn   driver.Conn
	around aroundCommit
}

// Raw lets the store reach a MySQL connection that has gone silent.
func (b beginner) Raw() driver.Conn { return b.conn }

func (b beginner) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := b.conn.(driver.ConnBeginTx).BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	return wrappedTx{tx, b.around}, nil
}

type wrappedTx struct {
	driver.Tx
	around aroundCommit
}

func (t wrappedTx) Commit() error { return t.around(t.Tx.Commit) }
