package main

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/admin"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

// access is the most that a command may do to a database.
type access int

const (
	reading access = iota
	writing
	creating
)

// database is a pool that has answered.
type database struct {
	*sql.DB
	dialect store.Dialect
}

// admin reads the database with no store open on it.
func (db database) admin() admin.Database {
	return admin.New(dbconn.FromDB(db.DB), dialect.Handle(db.dialect).Unwrap())
}

// pingLimit ends the wait for a server that accepts a connection and says nothing.
const pingLimit = 30 * time.Second

// connect opens a database until the command ends.
func (a *app) connect(ctx context.Context, rawURL string, mode access) (database, error) {
	if rawURL == "" {
		return database{}, usagef("no database: pass --db URL, set ONCEMILL_DATABASE_URL, or give a --config file with database.url")
	}
	db, err := openDatabase(rawURL, mode)
	if err != nil {
		return db, err
	}
	a.opened = append(a.opened, db)
	ctx, cancel := context.WithTimeout(ctx, pingLimit)
	defer cancel()
	if err := db.PingContext(ctx); err != nil {
		return db, exitf(exitUnreachable, "cannot connect to the database: %w", err)
	}
	return db, nil
}

func openDatabase(rawURL string, mode access) (db database, err error) {
	path, isFile := strings.CutPrefix(rawURL, "sqlite:")
	path = strings.TrimPrefix(path, "//")
	if isFile && path != "" && mode != creating {
		// SQLite would answer a mistyped path with a new, empty database.
		if _, err := os.Stat(path); err != nil {
			return db, exitf(exitUnreachable, "cannot open the database: %w", err)
		}
	}
	if isFile && path != "" && mode == reading {
		// The store's own way of opening a file changes its journal mode.
		db.dialect = sqlite.Dialect()
		db.DB, err = sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_pragma=busy_timeout(30000)&_pragma=query_only(1)")
	} else {
		db.DB, db.dialect, err = dburl.Open(rawURL)
	}
	if err != nil {
		return db, usagef("%w", err)
	}
	return db, nil
}

func (a *app) readMeta(ctx context.Context, db database) (schema.Meta, error) {
	if err := db.admin().CheckSession(ctx); err != nil {
		return schema.Meta{}, err
	}
	return db.admin().Meta(ctx, schema.Layout{Prefix: a.settings.TablePrefix})
}

// currentMeta refuses a database that this build cannot read rightly.
func (a *app) currentMeta(ctx context.Context, db database) (schema.Meta, error) {
	meta, err := a.readMeta(ctx, db)
	switch {
	case err != nil:
	case meta.Version == 0:
		err = fmt.Errorf("the database has no table %s: run oncemill migrate, or check the URL and --table-prefix",
			schema.Layout{Prefix: a.settings.TablePrefix}.Meta())
	case meta.Version < schema.Version:
		err = fmt.Errorf("the schema is version %d, and this build needs %d: run oncemill migrate", meta.Version, schema.Version)
	case meta.TooNew():
		err = fmt.Errorf("the schema is version %d, newer than this build's %d: upgrade this program", meta.Version, schema.Version)
	}
	return meta, err
}

// openStore never migrates, and takes the number of shards from the database.
// For reading it checks no more than the version, so that it works on a replica
// and on a damaged schema.
func (a *app) openStore(ctx context.Context, mode access, observer oncemill.Observer) (*store.Store, error) {
	return a.openStoreAt(ctx, a.settings.DatabaseURL, mode, observer)
}

// openStoreAt is openStore for any database.
func (a *app) openStoreAt(ctx context.Context, rawURL string, mode access, observer oncemill.Observer) (*store.Store, error) {
	db, err := a.connect(ctx, rawURL, mode)
	if err != nil {
		return nil, err
	}
	meta, err := a.currentMeta(ctx, db)
	if err != nil {
		return nil, err
	}
	if meta.ReshardTo != 0 {
		return nil, fmt.Errorf("the move to %d shards is unfinished: wait for it, or run oncemill reshard --shards %[1]d", meta.ReshardTo)
	}
	if mode == reading {
		layout, err := schema.NewLayout(a.settings.TablePrefix, meta.Shards)
		if err != nil {
			return nil, err
		}
		// The survey tells which tables this user may not read. Without it, each read is simply tried.
		if surveyed, err := db.admin().Survey(ctx, layout, dialect.Settings{}); err == nil {
			layout = surveyed
		}
		return engine.Into(new(store.Store), engine.ReadOnly(db.admin().ForReading(layout))), nil
	}
	st, err := store.New(ctx, db.DB, db.dialect, store.Config{
		TablePrefix: a.settings.TablePrefix, Shards: meta.Shards, SkipMigrations: true, Logger: a.log, Observer: observer,
	})
	if err != nil {
		return nil, rewordedError{err}
	}
	return st, nil
}

func (a *app) openView(ctx context.Context, mode access) (inspect.Store, error) {
	st, err := a.openStore(ctx, mode, nil)
	if err != nil {
		return inspect.Store{}, err
	}
	return inspect.Of(engine.Of(st)), nil
}
