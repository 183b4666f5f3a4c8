package sqlite

import (
	"context"
	"errors"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

func (impl) CheckSession(ctx context.Context, q dbconn.Querier) error {
	var file string
	if err := dbconn.QueryRow(ctx, q, "SELECT file FROM pragma_database_list WHERE name = 'main'", nil, &file); err != nil {
		return err
	}
	if file == "" {
		return errors.New("an in-memory database vanishes with its connection: use a file")
	}
	return nil
}

// LockSchema has nothing to do: of two migrators one fails as busy, and tries again.
func (impl) LockSchema(context.Context, dbconn.Querier) error { return nil }

func (impl) UnlockSchema(context.Context, dbconn.Querier) error { return nil }

func (impl) Describe(ctx context.Context, q dbconn.Querier, table string) (dialect.Table, error) {
	return dialect.Catalog{
		Columns: `
			SELECT lower(name), type, upper(type) = 'BLOB', upper(type) LIKE '%INT%', 0, NOT "notnull"
			FROM pragma_table_info(?)`,
		UniqueKeys: `
			SELECT i.name, CASE WHEN i.partial THEN '' ELSE COALESCE(lower(c.name), '') END
			FROM pragma_index_list(?) AS i, pragma_index_info(i.name) AS c
			WHERE i."unique"`,
	}.Describe(ctx, q, dialect.Unqualified(table))
}
