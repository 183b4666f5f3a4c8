// Package importer reads an idempotency table that a team made for itself: it says
// what the table can lose, and copies its keys into a store.
package importer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/oncemill/oncemill/internal/database/admin"
)

// Table is such a table, with its column of ids.
type Table struct {
	table admin.Table
	id    string
}

// identifier keeps a name from ending the quotes that it is written in.
var identifier = regexp.MustCompile(`^[\pL\pN_$-]{1,64}$`)

// Open finds a table in the connection's own schema. idColumn defaults to biz_id.
func Open(ctx context.Context, db admin.Database, name, idColumn string) (*Table, error) {
	if !identifier.MatchString(name) {
		return nil, fmt.Errorf("%.80q is not a plain table name: give the schema or database in the URL", name)
	}
	table, err := db.Table(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(table.Columns) == 0 {
		return nil, fmt.Errorf("there is no table %.80s", name)
	}
	t := &Table{table: table}
	t.id, err = t.column(cmp.Or(idColumn, "biz_id"), "--id-column")
	return t, err
}

// column returns a column's name as the catalog spells it.
func (t *Table) column(name, flag string) (string, error) {
	for _, spelling := range [...]string{name, strings.ToLower(name)} {
		if _, ok := t.table.Columns[spelling]; ok && identifier.MatchString(spelling) {
			return spelling, nil
		}
	}
	return "", fmt.Errorf("table %s has no column %.80q: set %s to one of %s",
		t.table.Name, name, flag, strings.Join(slices.Sorted(maps.Keys(t.table.Columns)), ", "))
}

func (t *Table) is(kind string) bool { return t.table.Kind() == kind }

func (t *Table) typeOf(column string) string { return t.table.TypeOf(column) }

// keyColumns lists the columns of the unique keys that include the id.
func (t *Table) keyColumns() []string {
	var columns []string
	for _, parts := range t.table.UniqueKeys {
		if slices.Contains(parts, t.id) && !slices.Contains(parts, "") {
			columns = append(columns, parts...)
		}
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

var declaredWidth = regexp.MustCompile(`(?:char|character|varying|binary)\((\d+)\)`)

// width is the longest id that fits, or 0. SQLite ignores a declared width.
func (t *Table) width() int {
	match := declaredWidth.FindStringSubmatch(t.typeOf(t.id))
	if match == nil || t.is("sqlite") {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	return n
}

func (t *Table) textual() bool {
	return strings.Contains(t.typeOf(t.id), "char") || strings.Contains(t.typeOf(t.id), "text")
}

// folds lists the differences that the id column ignores.
func (t *Table) folds(ctx context.Context) ([]string, error) {
	if !t.textual() {
		return nil, nil
	}
	return t.table.Folds(ctx, t.id)
}
