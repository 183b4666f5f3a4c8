// Package importer reads an idempotency table that a team made by hand: it says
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

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Table is a hand-made table with a column of ids.
type Table struct {
	pool    dbconn.Pool
	dialect dialect.Dialect
	name    string
	id      string
	shape   dialect.Table
}

// identifier keeps a name from ending the quotes that it is written in.
var identifier = regexp.MustCompile(`^[\pL\pN_$-]{1,64}$`)

// Open finds a table in the connection's own schema. idColumn defaults to biz_id.
func Open(ctx context.Context, pool dbconn.Pool, d dialect.Dialect, name, idColumn string) (*Table, error) {
	if !identifier.MatchString(name) {
		return nil, fmt.Errorf("%.80q is not a plain table name: give the schema or database in the URL", name)
	}
	shape, err := d.Describe(ctx, pool, name)
	if err != nil {
		return nil, err
	}
	if len(shape.Columns) == 0 {
		return nil, fmt.Errorf("there is no table %.80s", name)
	}
	t := &Table{pool: pool, dialect: d, name: name, shape: shape}
	t.id, err = t.column(cmp.Or(idColumn, "biz_id"), "--id-column")
	return t, err
}

// refuseHiddenRows keeps an import from passing for whole when it saw only some of the keys.
func (t *Table) refuseHiddenRows(ctx context.Context) error {
	found, err := t.dialect.(dialect.Surveyor).Survey(ctx, t.pool, []dialect.Wanted{{Name: t.name}})
	for _, o := range found[t.name].Obstacles {
		if o.To == dialect.Select {
			return fmt.Errorf("table %s: %s", t.name, o.Fault)
		}
	}
	return err
}

// column returns a column's name as the catalog spells it.
func (t *Table) column(name, flag string) (string, error) {
	for _, spelling := range [...]string{name, strings.ToLower(name)} {
		if _, ok := t.shape.Columns[spelling]; ok && identifier.MatchString(spelling) {
			return spelling, nil
		}
	}
	return "", fmt.Errorf("table %s has no column %.80q: set %s to one of %s",
		t.name, name, flag, strings.Join(slices.Sorted(maps.Keys(t.shape.Columns)), ", "))
}

func (t *Table) is(kind string) bool { return t.dialect.Syntax().Name == kind }

func (t *Table) quote(name string) string {
	if t.is("mysql") {
		return "`" + name + "`"
	}
	return `"` + name + `"`
}

func (t *Table) typeOf(column string) string { return strings.ToLower(t.shape.Columns[column].Type) }

// keyColumns lists the columns of the unique keys that include the id.
func (t *Table) keyColumns() []string {
	var columns []string
	for _, parts := range t.shape.UniqueKeys {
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

// folds asks the database which differences the id column ignores. A UNION
// with no rows of the table compares two values by that column's own rules.
func (t *Table) folds(ctx context.Context) ([]string, error) {
	if !t.textual() {
		return nil, nil
	}
	var folded []string
	for _, probe := range [...][2]string{{"case", "E"}, {"accents", "é"}, {"trailing spaces", "e "}} {
		var distinct int
		err := dbconn.QueryRow(ctx, t.pool, "SELECT count(*) FROM (SELECT "+t.quote(t.id)+" FROM "+t.quote(t.name)+
			" WHERE 1 = 0 UNION SELECT 'e' UNION SELECT '"+probe[1]+"') AS probe", nil, &distinct)
		switch {
		case err != nil && probe[0] == "accents" && t.dialect.Classify(err) == dialect.Refused: // the character set has none
		case err != nil:
			return nil, err
		case distinct == 1:
			folded = append(folded, probe[0])
		}
	}
	return folded, nil
}
