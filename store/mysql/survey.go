package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

const (
	errTableDenied  = 1142
	errColumnDenied = 1143
	errNoSuchIndex  = 1176
)

func (impl) Survey(ctx context.Context, q dbconn.Querier, wanted []dialect.Wanted) (map[string]dialect.Found, error) {
	var database string
	if err := dbconn.QueryRow(ctx, q, "SELECT DATABASE()", nil, &database); err != nil {
		return nil, err
	}
	found := make(map[string]dialect.Found, len(wanted))
	for _, w := range wanted {
		s := survey{q: q, want: w, Found: dialect.Found{Schema: "`" + strings.ReplaceAll(database, "`", "``") + "`"}}
		if err := s.columns(ctx); err != nil {
			return nil, err
		}
		if err := errors.Join(s.rights(ctx), s.indexes(ctx)); err != nil {
			return nil, err
		}
		// The catalog also shows no columns of a table on which this user has no right.
		if s.column != "" || slices.Contains(s.Denied, dialect.Select) {
			found[w.Name] = s.Found
		}
	}
	return found, nil
}

// survey looks at one table.
type survey struct {
	dialect.Found
	q    dbconn.Querier
	want dialect.Wanted
	// column is the quoted name of one of the table's columns, or empty if none shows.
	column string
}

func (s *survey) add(to dialect.Right, fault string) {
	s.Obstacles = append(s.Obstacles, dialect.Obstacle{To: to, Fault: fault})
}

func (s *survey) columns(ctx context.Context) error {
	return s.q.Query(ctx, func(scan dbconn.Scan) error {
		var name, kind string
		var size int64
		var defaulted, localDefault, nullable bool
		err := scan(&name, &kind, &size, &defaulted, &localDefault, &nullable)
		if fault := s.want.DefaultFault(name, defaulted, nullable); fault != "" {
			s.add(dialect.Insert, fault)
		}
		if s.column == "" || slices.Contains(s.want.Columns, name) {
			s.column = "`" + strings.ReplaceAll(name, "`", "``") + "`"
		}
		const redeclare = ": declare it as the SQL from store.MigrationSQL does"
		switch {
		case !slices.Contains(s.want.Columns, name):
		case kind == "timestamp" || localDefault:
			s.add(dialect.Insert, "column "+name+" follows each session's time zone, and must be in UTC"+redeclare)
		case slices.Contains([]string{"payload", "metadata", "header", "body"}, name) && (!strings.HasSuffix(kind, "blob") || size < 1<<24-1):
			s.add(dialect.Insert, fmt.Sprintf("column %s is %s, which can cut or change a message: make it LONGBLOB", name, kind))
		}
		return err
	}, `
		SELECT LOWER(column_name), data_type, COALESCE(character_octet_length, 0),
		       COALESCE(column_default <> 'NULL', FALSE) OR COALESCE(extra LIKE '%auto_increment%' OR extra LIKE '%GENERATED%', FALSE),
		       COALESCE(LOWER(column_default) LIKE 'current_timestamp%' OR LOWER(column_default) LIKE 'now(%', FALSE), is_nullable = 'YES'
		FROM information_schema.columns
		WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position`, s.want.Name)
}

// rights has the server check each kind of statement, because the catalog does
// not show what roles and wildcards grant. EXPLAIN checks rights and changes nothing.
func (s *survey) rights(ctx context.Context) error {
	table, column := s.want.Name, cmp.Or(s.column, "id")
	for _, probe := range []struct {
		right     dialect.Right
		statement string
	}{
		{dialect.Select, "SELECT " + column + " FROM " + table + " WHERE FALSE"},
		{dialect.Insert, "INSERT INTO " + table + " (" + column + ") SELECT 0 FROM DUAL WHERE FALSE"},
		{dialect.Update, "UPDATE " + table + " SET " + column + " = 0 WHERE FALSE LIMIT 1"},
		{dialect.Delete, "DELETE FROM " + table + " WHERE FALSE LIMIT 1"},
	} {
		refusal, err := s.explain(ctx, probe.statement)
		if err != nil {
			return err
		}
		if refusal == errTableDenied || refusal == errColumnDenied {
			s.Denied = append(s.Denied, probe.right)
		}
	}
	return nil
}

// indexes checks those that statements name in FORCE INDEX. It asks in the same
// way, so that an invisible index counts as missing.
func (s *survey) indexes(ctx context.Context) error {
	if len(s.want.Indexes) == 0 {
		return nil
	}
	for _, index := range append([]dialect.Index{{Name: "PRIMARY"}}, s.want.Indexes...) {
		refusal, err := s.explain(ctx, "SELECT 1 FROM "+s.want.Name+" FORCE INDEX ("+index.Name+") WHERE FALSE")
		switch {
		case err != nil:
			return err
		case refusal != errNoSuchIndex:
		case index.Name == "PRIMARY":
			s.add(dialect.Delete, "it has no primary key, through which its rows are deleted: add the one in the SQL from store.MigrationSQL")
		default:
			s.add(dialect.Delete, fmt.Sprintf("its index %s is missing or invisible: make it visible, or run CREATE INDEX %[1]s ON %s (%s)",
				index.Name, s.want.Name, index.Columns))
		}
	}
	return nil
}

// explain returns the number of the error with which the server refuses a
// statement, or 0. Callers look for one kind of refusal, and pass over others,
// such as a replica's for being read-only.
func (s *survey) explain(ctx context.Context, statement string) (refusal uint16, err error) {
	err = s.q.Query(ctx, func(dbconn.Scan) error { return nil }, "EXPLAIN "+statement)
	if refusal = errorNumber(err); refusal != 0 {
		return refusal, nil
	}
	return 0, err
}
