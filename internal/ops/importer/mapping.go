package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/oncemill/oncemill"
)

// Mapping says how a row becomes a key.
type Mapping struct {
	Consumer string
	// BizType is the type of every key. If it is nil the types come from
	// TypeColumn, by default biz_type.
	BizType    *string
	TypeColumn string
	// TimeColumn holds the executeTime in Unix milliseconds. It may be empty.
	TimeColumn string
	// Where keeps the rows whose columns have exactly these values.
	Where map[string]string
	// Ignore lists columns that are knowingly left out of the key.
	Ignore []string
}

// reader is a mapping that has been checked against its table.
type reader struct {
	*Table
	Mapping
	columns []string
}

func (t *Table) reader(m Mapping) (*reader, error) {
	if m.Consumer == "" || len(m.Consumer) > oncemill.MaxConsumerBytes {
		return nil, fmt.Errorf("--consumer must have 1 to %d bytes", oncemill.MaxConsumerBytes)
	}
	r := &reader{Table: t, Mapping: m, columns: []string{t.id}}
	var errs []error
	use := func(name, flag string) string {
		column, err := t.column(name, flag)
		r.columns, errs = append(r.columns, column), append(errs, err)
		return column
	}
	switch {
	case m.BizType != nil:
	case m.TypeColumn == "":
		r.TypeColumn = use("biz_type", "--biz-type to the messages' type, or --type-column")
	default:
		r.TypeColumn = use(m.TypeColumn, "--type-column")
	}
	if m.TimeColumn != "" {
		r.TimeColumn = use(m.TimeColumn, "--time-column")
		if kind := t.typeOf(r.TimeColumn); r.TimeColumn != "" && !strings.Contains(kind, "int") {
			errs = append(errs, fmt.Errorf("column %s is %s, which may have lost the zone or the fraction: "+
				"fill an integer column with the Unix milliseconds that the messages carry, and name that", r.TimeColumn, kind))
		}
	}
	r.Where = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(m.Where)) {
		r.Where[use(name, "--where")] = m.Where[name]
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return r, r.checkCovered()
}

// checkCovered refuses to drop a column that tells rows apart. That would
// import another consumer's keys, or unfinished work, as applied, and their
// messages would be skipped.
func (r *reader) checkCovered() error {
	key := r.keyColumns()
	var dropped []string
	for _, column := range slices.Sorted(maps.Keys(r.table.Columns)) {
		named := func(name string) bool { return strings.EqualFold(name, column) }
		// With no whole unique key to go by, any column may be part of the identity.
		matters := len(key) == 0 || slices.Contains(key, column) || named("status") || named("state")
		if matters && !slices.Contains(r.columns, column) && !slices.ContainsFunc(r.Ignore, named) {
			dropped = append(dropped, column)
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	return fmt.Errorf("rows that differ in %s would all be imported as applied: for each such column, choose rows as with --where %s=VALUE, "+
		"map it with --type-column or --time-column, or name it in --ignore-column", strings.Join(dropped, ", "), dropped[0])
}

// each calls visit for every row that the mapping selects. It reads the whole table,
// because the database would filter, or remove repeats, by a collation that merges
// different values.
func (r *reader) each(ctx context.Context, visit func(key oncemill.Key, fault error) error) error {
	return r.table.EachRow(ctx, r.columns, func(values []any) error {
		if key, wanted, fault := r.key(values); wanted {
			return visit(key, fault)
		}
		return nil
	})
}

// key maps the values of one row.
func (r *reader) key(values []any) (key oncemill.Key, wanted bool, err error) {
	get := func(column string) string {
		s, spellErr := spell(values[slices.Index(r.columns, column)])
		if spellErr != nil {
			err = fmt.Errorf("column %s: %w", column, spellErr)
		}
		return s
	}
	for column, want := range r.Where {
		if get(column) != want {
			return key, err != nil, err
		}
	}
	key = oncemill.Key{Consumer: r.Consumer, BizID: get(r.id)}
	if r.BizType != nil {
		key.BizType = *r.BizType
	} else {
		key.BizType = get(r.TypeColumn)
	}
	if r.TimeColumn != "" {
		if ms := get(r.TimeColumn); ms != "" {
			var parseErr error
			if key.ExecuteTime, parseErr = strconv.ParseInt(ms, 10, 64); parseErr != nil {
				err = errors.Join(err, fmt.Errorf("the time %.80q is not a whole number of milliseconds", ms))
			}
		}
	}
	if err == nil {
		err = key.Validate()
	}
	return key, true, err
}

// spell gives a value as a message would carry it. NULL is empty.
func spell(value any) (string, error) {
	switch v := value.(type) {
	case nil:
		return "", nil
	case []byte:
		return string(v), nil
	case string, int64, uint64, bool:
		return fmt.Sprint(v), nil
	}
	return "", fmt.Errorf("a %T has no single spelling", value)
}
