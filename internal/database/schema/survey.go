package schema

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Site is what start-up found out about a store's server and tables.
type Site struct {
	dialect.Settings
	// Tables are by unqualified name.
	Tables map[string]dialect.Found
}

// CheckServer refuses settings under which a message could be lost, doubled or
// left waiting. It comes before any other look at the tables, which some of
// these settings would falsify.
func CheckServer(ctx context.Context, q dbconn.Querier, d dialect.Dialect, l Layout) (dialect.Settings, error) {
	server, err := d.Settings(ctx, q)
	if err != nil {
		return server, fmt.Errorf("read the server's settings: %w", err)
	}
	if len(server.Faults) > 0 {
		return server, errors.New(strings.Join(server.Faults, "\n"))
	}
	wanted, err := wantedTables(d, l)
	if err != nil {
		return server, err
	}
	// A meta table whose rows are hidden would pass for an empty database.
	found, err := d.Survey(ctx, q, wanted[:1])
	if err != nil {
		return server, fmt.Errorf("survey the tables: %w", err)
	}
	l.Site.Tables = found
	return server, l.Allows(starting)
}

// Survey returns l with each table's name qualified by its schema, so that no
// search path, USE or temporary table in a caller's transaction can redirect a
// statement. l must not be qualified yet.
func Survey(ctx context.Context, q dbconn.Querier, d dialect.Dialect, l Layout, server dialect.Settings) (Layout, error) {
	wanted, err := wantedTables(d, l)
	if err != nil {
		return l, err
	}
	found, err := d.Survey(ctx, q, wanted)
	if err != nil {
		return l, fmt.Errorf("survey the tables: %w", err)
	}
	for _, table := range found {
		if strings.Contains(table.Schema, "?") {
			return l, fmt.Errorf("the name of the schema %s has a question mark, which would be read as a placeholder: rename it", table.Schema)
		}
	}
	l.Site, l.Records = Site{server, found}, slices.Clone(l.Records)
	for i := range l.Records {
		l.Records[i].Name = l.qualify(l.Records[i].Name)
	}
	return l, nil
}

// CheckInserts refuses a table that would swallow, misorder or later forget a
// row that this user adds. Other statements are checked by [Layout.Allows].
func (l Layout) CheckInserts() error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(l.Site.Tables)) {
		if table := l.Site.Tables[name]; !slices.Contains(table.Denied, dialect.Insert) {
			errs = append(errs, obstacles(name, table, []dialect.Right{dialect.Insert})...)
		}
	}
	return errors.Join(errs...)
}

func obstacles(name string, table dialect.Found, to []dialect.Right) []error {
	var errs []error
	seen := map[string]bool{}
	for _, o := range table.Obstacles {
		if slices.Contains(to, o.To) && !seen[o.Fault] {
			seen[o.Fault] = true
			errs = append(errs, fmt.Errorf("table %s: %s", name, o.Fault))
		}
	}
	return errs
}
