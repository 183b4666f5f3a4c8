package tables

import (
	"context"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// UserTables is what store.States and store.Versions need in order to write their
// own statements, on tables whose names only the user knows.
type UserTables struct{ db *database.DB }

// SQL gives the words in which the dialect's SQL differs.
func (u UserTables) SQL() dialect.Rows { return u.db.Dialect() }

// CheckColumns fails unless this user can read two columns of a table. The names are quoted.
func (u UserTables) CheckColumns(ctx context.Context, table, first, second string) error {
	return u.db.Query(ctx, u.db.Pool(), func(dbconn.Scan) error { return nil }, "SELECT "+first+", "+second+" FROM "+table+" WHERE 1 = 0")
}

// CheckEngine refuses a table that has no transactions. table is "name" or "schema.name", unquoted.
func (u UserTables) CheckEngine(ctx context.Context, table string) error {
	if engines, ok := u.db.Dialect().(dialect.Engines); ok {
		return engines.CheckEngine(ctx, u.db.Pool(), table)
	}
	return nil
}
