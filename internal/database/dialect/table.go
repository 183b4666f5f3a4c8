package dialect

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Table is what the schema check needs to know of a table.
type Table struct {
	Columns map[string]Column
	// UniqueKeys lists each unique index's columns, by the index's name. A part
	// that does not cover a whole column in every row is given as "".
	UniqueKeys map[string][]string
	// Volatile says why the table can lose committed rows or keep rolled-back
	// ones, and how to mend that. It is empty for a sound table.
	Volatile string
}

// Column describes one column.
type Column struct {
	// Type is the declared type, for messages.
	Type string
	// Exact is set if values are kept and compared byte for byte.
	Exact bool
	// Int64 is set if the column holds any 64-bit integer.
	Int64 bool
	// MaxBytes is the longest value that fits, or 0 for no limit.
	MaxBytes int64
	Nullable bool
}

// Catalog is the queries that describe a table. Each takes the table's name as
// its one argument.
type Catalog struct {
	// Columns gives the name, then the fields of a Column in order.
	Columns string
	// UniqueKeys gives an index's name and one of its parts, a row per part.
	UniqueKeys string
	// Volatile gives at most one row, of Table.Volatile. It may be empty.
	Volatile string
}

// Describe runs the queries.
func (c Catalog) Describe(ctx context.Context, q dbconn.Querier, table string) (Table, error) {
	t := Table{Columns: map[string]Column{}, UniqueKeys: map[string][]string{}}
	err := q.Query(ctx, func(scan dbconn.Scan) error {
		var name string
		var col Column
		err := scan(&name, &col.Type, &col.Exact, &col.Int64, &col.MaxBytes, &col.Nullable)
		t.Columns[name] = col
		return err
	}, c.Columns, table)
	if err != nil || len(t.Columns) == 0 {
		return t, err
	}
	err = q.Query(ctx, func(scan dbconn.Scan) error {
		var index, part string
		err := scan(&index, &part)
		t.UniqueKeys[index] = append(t.UniqueKeys[index], part)
		return err
	}, c.UniqueKeys, table)
	if err != nil || c.Volatile == "" {
		return t, err
	}
	return t, q.Query(ctx, func(scan dbconn.Scan) error { return scan(&t.Volatile) }, c.Volatile, table)
}
