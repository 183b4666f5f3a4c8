package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// Config has the fields of store.Config.
type Config struct {
	TablePrefix    string
	Shards         int
	SkipMigrations bool
	Isolation      sql.IsolationLevel
	Logger         *slog.Logger
	Observer       oncemill.Observer
}

// Open migrates the schema and checks it, on any client's pool.
func Open(ctx context.Context, pool dbconn.Pool, d dialect.Dialect, cfg Config) (*Engine, error) {
	layout, err := schema.NewLayout(cfg.TablePrefix, cfg.Shards)
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	e, err := open(ctx, pool, d, options{cfg, layout})
	if err != nil {
		return nil, fmt.Errorf("store: %s: %w", d.Syntax().Name, explainPooler(err))
	}
	return e, nil
}

func open(ctx context.Context, pool dbconn.Pool, d dialect.Dialect, opts options) (*Engine, error) {
	if err := d.CheckSession(ctx, pool); err != nil {
		return nil, err
	}
	server, err := schema.CheckServer(ctx, pool, d, opts.Layout)
	if err != nil {
		return nil, err
	}
	e, err := start(ctx, pool, d, opts)
	if err != nil {
		return nil, err
	}
	if e.opts.Layout, err = schema.Survey(ctx, pool, d, opts.Layout, server); err != nil {
		return nil, err
	}
	return e, e.opts.Layout.CheckInserts()
}

// explainPooler names the usual cause of a prepared statement that PostgreSQL
// does not know, or already has.
func explainPooler(err error) error {
	var server interface{ SQLState() string }
	if errors.As(err, &server) && (server.SQLState() == "26000" || server.SQLState() == "42P05") {
		return fmt.Errorf("%w; a pooler such as PgBouncer is not keeping prepared statements: "+
			"add default_query_exec_mode=exec to the URL, or set the pooler's max_prepared_statements", err)
	}
	return err
}
