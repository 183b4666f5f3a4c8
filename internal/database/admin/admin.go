// Package admin reads a database on which no store is open: its settings, its
// schema, and tables that are not ours. The command line, doctor and the importer
// use it, because they must also work where a store would refuse to start.
package admin

import (
	"context"
	"log/slog"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// Database is a pool with its dialect. None of its methods writes.
type Database struct {
	pool    dbconn.Pool
	dialect dialect.Dialect
}

// New checks nothing.
func New(pool dbconn.Pool, d dialect.Dialect) Database { return Database{pool, d} }

// Kind is "mysql", "postgres" or "sqlite".
func (db Database) Kind() string { return db.dialect.Syntax().Name }

// ForReading returns what a read-only engine needs in order to use the tables of l.
func (db Database) ForReading(l schema.Layout) *database.DB {
	return database.ForReading(db.pool, db.dialect, l, slog.Default())
}

// CheckSession refuses connection settings under which the store is unsafe.
func (db Database) CheckSession(ctx context.Context) error {
	return db.dialect.CheckSession(ctx, db.pool)
}

// Meta is [schema.ReadMeta].
func (db Database) Meta(ctx context.Context, l schema.Layout) (schema.Meta, error) {
	return schema.ReadMeta(ctx, db.pool, db.dialect, l)
}

// CheckServer is [schema.CheckServer].
func (db Database) CheckServer(ctx context.Context, l schema.Layout) (dialect.Settings, error) {
	return schema.CheckServer(ctx, db.pool, db.dialect, l)
}

// CheckSchema is [schema.Check].
func (db Database) CheckSchema(ctx context.Context, l schema.Layout) error {
	return schema.Check(ctx, db.pool, db.dialect, l)
}

// Survey is [schema.Survey].
func (db Database) Survey(ctx context.Context, l schema.Layout, server dialect.Settings) (schema.Layout, error) {
	return schema.Survey(ctx, db.pool, db.dialect, l, server)
}

// EachHazard asks the server about each hazard that its dialect knows. It calls
// found for one that is present, and failed for one that it could not ask about.
func (db Database) EachHazard(ctx context.Context, found func(dialect.Hazard), failed func(error)) {
	for _, hazard := range db.dialect.Hazards() {
		var present bool
		if err := dbconn.QueryRow(ctx, db.pool, "SELECT "+hazard.Condition, nil, &present); err != nil {
			failed(err)
		} else if present {
			found(hazard)
		}
	}
}

// OutboxKeepers lists whatever keeps deleted rows in the outbox from being cleared
// away. It lists nothing for a database in which such rows are not in the way.
func (db Database) OutboxKeepers(ctx context.Context, l schema.Layout) ([]dialect.Keeper, error) {
	if versioned, ok := db.dialect.(dialect.Versioned); ok {
		return versioned.Keepers(ctx, db.pool, l.Outbox())
	}
	return nil, nil
}
