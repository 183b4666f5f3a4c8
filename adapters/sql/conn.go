package sql

import (
	"context"
	stdsql "database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/driver"
)

// conn is an open broker. It reconnects as database/sql does, by itself.
type conn struct {
	cfg     config
	db      *stdsql.DB
	dialect dialect
	server  serverInfo
}

func (h hooks) open(ctx context.Context, s driver.Settings) (driver.Conn, error) {
	cfg, err := readConfig(s)
	if err != nil {
		return nil, err
	}
	c := &conn{cfg: cfg}
	if s.URL.Scheme == "mysql" {
		c.dialect = mySQL{}
		c.db, err = openMySQL(cfg, h.mysql)
	} else {
		c.dialect = postgres{}
		c.db, err = openPostgres(cfg, h.postgres)
	}
	if err != nil {
		return nil, err
	}
	c.db.SetMaxOpenConns(cfg.maxConnections)
	c.db.SetMaxIdleConns(cfg.maxConnections)
	c.db.SetConnMaxIdleTime(time.Minute)
	for _, edit := range h.pool {
		edit(c.db)
	}

	if c.server, err = c.dialect.inspect(ctx, c.db); err != nil {
		if c.dialect.classify(err) != kindBadConfig {
			err = driver.Unavailable(err)
		}
		return nil, errors.Join(err, c.db.Close())
	}
	return c, nil
}

func (c *conn) table(topic string) string { return tableFor(topic, c.server.foldsCase) }

func (c *conn) Declare(ctx context.Context, topic string, groups []string) error {
	if err := c.dialect.create(ctx, c.db, c.table(topic)); err != nil {
		return driver.Unavailable(fmt.Errorf("create the tables: %w", err))
	}
	for _, name := range groups {
		if err := c.group(topic, name).declare(ctx); err != nil {
			return driver.Unavailable(fmt.Errorf("create the group %q: %w", name, err))
		}
	}
	return nil
}

func (c *conn) Close() error { return c.db.Close() }

func notDeclared(what string) error {
	return driver.Unavailable(fmt.Errorf("the %s does not exist and auto-creation is off; declare it first", what))
}

// sleep waits for d or the end of ctx.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
