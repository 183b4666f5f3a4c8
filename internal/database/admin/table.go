package admin

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Table is any table in the connection's own schema. Its methods write the names of
// the table and its columns in quotes, so the caller must see that none holds a quote.
type Table struct {
	dialect.Table
	Name string
	db   Database
}

// Table returns one with no columns if there is none of that name.
func (db Database) Table(ctx context.Context, name string) (Table, error) {
	shape, err := db.dialect.Describe(ctx, db.pool, name)
	return Table{Table: shape, Name: name, db: db}, err
}

// Kind is that of the table's database.
func (t Table) Kind() string { return t.db.Kind() }

// TypeOf is a column's declared type, in lower case.
func (t Table) TypeOf(column string) string { return strings.ToLower(t.Columns[column].Type) }

// CheckVisible refuses a table of which this user may see only some rows.
func (t Table) CheckVisible(ctx context.Context) error {
	found, err := t.db.dialect.Survey(ctx, t.db.pool, []dialect.Wanted{{Name: t.Name}})
	for _, o := range found[t.Name].Obstacles {
		if o.To == dialect.Select {
			return fmt.Errorf("table %s: %s", t.Name, o.Fault)
		}
	}
	return err
}

// Folds asks the database which differences a text column ignores. A UNION with
// no rows of the table compares two values by that column's own rules.
func (t Table) Folds(ctx context.Context, column string) ([]string, error) {
	d := t.db.dialect
	var folded []string
	for _, probe := range [...][2]string{{"case", "E"}, {"accents", "é"}, {"trailing spaces", "e "}} {
		var distinct int
		err := dbconn.QueryRow(ctx, t.db.pool, "SELECT count(*) FROM (SELECT "+d.Quote(column)+" FROM "+d.Quote(t.Name)+
			" WHERE 1 = 0 UNION SELECT 'e' UNION SELECT '"+probe[1]+"') AS probe", nil, &distinct)
		switch {
		case err != nil && probe[0] == "accents" && d.Classify(err) == dialect.Refused: // the character set has none
		case err != nil:
			return nil, err
		case distinct == 1:
			folded = append(folded, probe[0])
		}
	}
	return folded, nil
}

// EachRow calls visit with the given columns of every row. values is used again for the next.
func (t Table) EachRow(ctx context.Context, columns []string, visit func(values []any) error) error {
	quote := t.db.dialect.Quote
	selected, values, dest := make([]string, len(columns)), make([]any, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		selected[i], dest[i] = quote(column), &values[i]
		if t.Kind() == "postgres" && strings.HasPrefix(t.TypeOf(column), "character(") {
			selected[i] += "::text" // drops the padding
		}
	}
	// The LIMIT overrides MySQL's sql_select_limit, which would leave rows out.
	query := "SELECT " + strings.Join(selected, ", ") + " FROM " + quote(t.Name) + " LIMIT " + strconv.FormatInt(math.MaxInt64, 10)
	return t.db.pool.Query(ctx, func(scan dbconn.Scan) error {
		if err := scan(dest...); err != nil {
			return err
		}
		return visit(values)
	}, query)
}
