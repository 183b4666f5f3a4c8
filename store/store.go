// Package store keeps oncemill's tables in your database, and runs work once
// per key in a transaction.
//
// Pass a [Store] to the guard and the outbox, or call [Store.Once] yourself.
// Inside either, [Tx] returns the transaction to write through.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
)

// Store is a database with oncemill's tables in it. It is safe for concurrent use.
type Store struct{ holder } //nolint:unused // engine.Of reaches it through a private method.

// holder hides the engine.
type holder = engine.Holder //nolint:unused // As above.

// Dialect is a kind of database. The mysql, postgres and sqlite packages each provide one.
type Dialect dialect.Handle

// Config configures a [Store]. The zero value is ready to use.
type Config struct {
	// TablePrefix goes before the name of each of oncemill's tables: a lower-case
	// letter, then up to 23 lower-case letters, digits and underscores.
	TablePrefix string
	// Shards is the number of record tables, up to 256. The default is 1. It must
	// match the database; [Reshard] changes it.
	Shards int
	// SkipMigrations leaves the schema to your own tool, and only checks it.
	// [MigrationSQL] gives the statements.
	SkipMigrations bool
	// Isolation is the level of the transactions that handlers run in. The default
	// is the database's own. Every level is safe.
	Isolation sql.IsolationLevel
	// Logger is used by the store and by all that is built on it. The default is [slog.Default].
	Logger *slog.Logger
	// Observer receives the events of the store and of all that is built on it.
	Observer oncemill.Observer
}

// New creates or upgrades the tables, then checks them. It refuses a schema
// under which a message could be lost or doubled, and says how to mend it.
// Several processes may call it at once. The caller still owns db.
func New(ctx context.Context, db *sql.DB, d Dialect, cfg Config) (*Store, error) {
	if db == nil {
		return nil, errors.New("store: db is nil")
	}
	impl, _, err := resolve(d, cfg)
	if err != nil {
		return nil, err
	}
	e, err := engine.Open(ctx, dbconn.FromDB(db), impl, engine.Config(cfg))
	if err != nil {
		return nil, err
	}
	return engine.Into(new(Store), e), nil
}

// MigrationSQL returns the SQL that takes a database from schema version from,
// or 0 for an empty one, to the version that this build needs.
func MigrationSQL(d Dialect, cfg Config, from int) (string, error) {
	impl, layout, err := resolve(d, cfg)
	if err != nil {
		return "", err
	}
	if from < 0 || from > schema.Version {
		return "", fmt.Errorf("store: there is no schema version %d: the newest is %d", from, schema.Version)
	}
	statements, err := schema.Statements(impl, layout, from)
	if err != nil || len(statements) == 0 {
		return "", err
	}
	return strings.Join(statements, ";\n\n") + ";\n", nil
}

func resolve(d Dialect, cfg Config) (dialect.Dialect, schema.Layout, error) {
	impl := dialect.Handle(d).Unwrap()
	if impl == nil {
		return nil, schema.Layout{}, errors.New("store: no dialect: pass mysql.Dialect(), postgres.Dialect() or sqlite.Dialect()")
	}
	layout, err := schema.NewLayout(cfg.TablePrefix, cfg.Shards)
	if err != nil {
		return nil, layout, fmt.Errorf("store: %w", err)
	}
	return impl, layout, nil
}

func (s *Store) core() *engine.Engine { return engine.Of(s) }
