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

// Check refuses a schema under which a message could be lost or doubled. The
// error says how to mend each fault.
func Check(ctx context.Context, q dbconn.Querier, d dialect.Dialect, l Layout) error {
	meta, err := ReadMeta(ctx, q, d, l)
	switch {
	case err != nil:
		return err
	case meta.TooNew():
		return fmt.Errorf("the schema is version %d, newer than this build's %d: upgrade oncemill", meta.Version, Version)
	case meta.Version < Version:
		return fmt.Errorf("the schema is version %d and this build needs %d: "+
			"apply the SQL from store.MigrationSQL, or leave SkipMigrations off", meta.Version, Version)
	case meta.ReshardTo != 0:
		return fmt.Errorf("the move to %d shards is unfinished: run store.Reshard again", meta.ReshardTo)
	case meta.Shards != len(l.Records):
		return fmt.Errorf("the database has %d record shards and the config says %d: "+
			"set Shards to %[1]d, or move the records with store.Reshard", meta.Shards, len(l.Records))
	}
	return checkTables(ctx, q, d, l, true)
}

// checkTables passes over a missing table unless the schema is migrated.
func checkTables(ctx context.Context, q dbconn.Querier, d dialect.Dialect, l Layout, migrated bool) error {
	tables, err := expectedTables(d, l)
	if err != nil {
		return err
	}
	var errs []error
	for _, want := range tables[1:] { // the meta table has been read already
		table, err := d.Describe(ctx, q, want.name)
		if err != nil {
			return err
		}
		if len(table.Columns) == 0 && !migrated {
			continue
		}
		if len(table.Columns) == 0 {
			// MySQL hides a table from a user with no right on it, who may well never use it.
			hidden, err := d.Survey(ctx, q, []dialect.Wanted{{Name: want.name}})
			if err != nil {
				return err
			}
			if slices.Contains(hidden[want.name].Denied, dialect.Select) {
				continue
			}
		}
		for _, fault := range want.faults(table, migrated) {
			errs = append(errs, fmt.Errorf("table %s: %s", want.name, fault))
		}
	}
	return errors.Join(errs...)
}

func (want expected) faults(t dialect.Table, migrated bool) []string {
	if len(t.Columns) == 0 {
		return []string{"it is missing: restore it from a backup, or create it empty with the SQL from store.MigrationSQL"}
	}
	if missing := want.missingFrom(t, migrated); len(missing) > 0 {
		return []string{"it lacks the columns " + strings.Join(missing, ", ") +
			": if it is your own table, rename it or set TablePrefix"}
	}
	var faults []string
	if t.Volatile != "" {
		faults = append(faults, t.Volatile)
	}
	for _, name := range slices.Sorted(maps.Keys(want.exact)) {
		if col, size := t.Columns[name], want.exact[name]; !col.Exact {
			faults = append(faults, fmt.Sprintf("column %s is %s, which can fold case, accents or spaces, or refuse some bytes: "+
				"make it binary (VARBINARY(%d), bytea or BLOB)", name, col.Type, size))
		} else if col.MaxBytes != 0 && col.MaxBytes < size {
			faults = append(faults, fmt.Sprintf("column %s is %s, which would cut long values: widen it to %d bytes", name, col.Type, size))
		}
	}
	if col, ok := t.Columns["execute_time"]; ok && (!col.Int64 || col.Nullable) {
		faults = append(faults, "column execute_time can merge or split keys: make it BIGINT NOT NULL")
	}
	if want.unique != "" {
		faults = append(faults, want.keyFaults(t)...)
	}
	return faults
}

func (want expected) keyFaults(t dialect.Table) []string {
	key := slices.Sorted(strings.SplitSeq(want.unique, ", "))
	var faults []string
	found := false
	for _, index := range slices.Sorted(maps.Keys(t.UniqueKeys)) {
		parts := slices.Sorted(slices.Values(t.UniqueKeys[index]))
		switch {
		case slices.Equal(parts, key):
			found = true
		case !slices.Contains(parts, "id"):
			faults = append(faults, fmt.Sprintf("unique index %s is not on the whole of (%s), so it can merge different keys: drop it", index, want.unique))
		}
	}
	if !found {
		faults = append(faults, fmt.Sprintf("it has no unique key on (%s), so repeats would be accepted: "+
			"remove any repeated rows, then run CREATE UNIQUE INDEX %s_key ON %[2]s (%[1]s)", want.unique, want.name))
	}
	return faults
}
