package schema

import (
	"regexp"
	"slices"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// recordKey is the primary key of a record table.
const recordKey = "consumer, biz_type, biz_id, execute_time"

// expected is what one table must have. Its columns are read from the migrations,
// so a new column needs no change here. The rest is what the SQL does not say:
// which of a table's properties the store depends on.
type expected struct {
	name    string
	columns []column
	// unused is a column that no statement names, and that may therefore be missing.
	unused string
	// alwaysGiven is a column whose default no INSERT needs.
	alwaysGiven string
	// exact gives the columns that are compared as bytes, and their least size.
	exact map[string]int64
	// unique is the unique key that the table's use depends on.
	unique string
	// indexes and ordered are as in [dialect.Wanted].
	indexes []dialect.Index
	ordered bool
}

// expectedTables begins with the meta table. l must not be qualified yet.
func expectedTables(d dialect.Dialect, l Layout) ([]expected, error) {
	tables := []expected{{name: l.Meta()}}
	for _, t := range l.Records {
		tables = append(tables, expected{
			name:    t.Name,
			exact:   map[string]int64{"consumer": oncemill.MaxConsumerBytes, "biz_type": oncemill.MaxBizTypeBytes, "biz_id": oncemill.MaxBizIDBytes},
			unique:  recordKey,
			indexes: []dialect.Index{{Name: t.Name + "_created", Columns: "created_at"}},
		})
	}
	letterKey, entryKey := map[string]int64{"letter_key": 32}, map[string]int64{"entry_key": 32}
	tables = append(tables,
		expected{
			name:    l.Outbox(),
			exact:   map[string]int64{"msg_key": oncemill.MaxKeyBytes, "biz_id": oncemill.MaxBizIDBytes},
			ordered: true,
			indexes: []dialect.Index{
				{Name: l.Outbox() + "_due", Columns: "state, due_at, id"},
				{Name: l.Outbox() + "_key", Columns: "msg_key, is_delayed, id"},
				{Name: l.Outbox() + "_held", Columns: "state, msg_key, id"},
				{Name: l.Outbox() + "_timer", Columns: "is_delayed, biz_id, topic"},
			},
		},
		expected{
			name:  l.Sent(),
			exact: map[string]int64{"msg_key": oncemill.MaxKeyBytes, "biz_id": oncemill.MaxBizIDBytes},
			indexes: []dialect.Index{
				{Name: l.Sent() + "_topic", Columns: "topic, sent_at, id"},
				{Name: l.Sent() + "_biz_id", Columns: "biz_id"},
			},
		},
		expected{name: l.SentTotal(), unique: "log"},
		expected{name: l.Reconciliations(), unique: "topic, consumer, service"},
		expected{name: l.Routes(), unique: "topic"},
		expected{name: l.History(), indexes: []dialect.Index{{Name: l.History() + "_class", Columns: "class, id"}}},
		expected{name: l.DeadLetters(), exact: letterKey, unique: "letter_key", alwaysGiven: "reason"},
		expected{name: l.DeadLetterParts(), exact: letterKey},
		expected{
			name:    l.Waiting(),
			exact:   map[string]int64{"letter_key": 32, "consumer": oncemill.MaxConsumerBytes, "biz_type": oncemill.MaxBizTypeBytes, "biz_id": oncemill.MaxBizIDBytes},
			unique:  "letter_key, letter_id, key_hash",
			ordered: true,
			indexes: []dialect.Index{
				{Name: l.Waiting() + "_due", Columns: "consumer, due_at"},
				{Name: l.Waiting() + "_key", Columns: "consumer, key_hash, place, id"},
				{Name: l.Waiting() + "_lease", Columns: "lease_token"},
			},
		},
		expected{name: l.Runs()},
		expected{name: l.Consumers(), exact: map[string]int64{"name": oncemill.MaxConsumerBytes}, unique: "name"},
		expected{name: l.Archive(), unused: "id"},
		expected{name: l.Responses(), exact: entryKey, unique: "entry_key"},
		expected{name: l.Tokens(), exact: entryKey, unique: "entry_key"},
		expected{name: l.Leases(), exact: entryKey, unique: "entry_key"},
	)
	// Only a trace needs these. They are expected where a migration may leave them out, so that doctor says how to add them.
	forTraces := map[string][]dialect.Index{}
	if _, skips := d.(dialect.StatementSkipper); skips {
		forTraces[l.Outbox()] = []dialect.Index{{Name: l.Outbox() + "_parent", Columns: "parent"}}
		forTraces[l.Leases()] = []dialect.Index{{Name: l.Leases() + "_biz_id", Columns: "biz_id"}}
	}
	statements, err := Statements(d, l, 0)
	columns := declaredColumns(statements)
	for i := range tables {
		tables[i].columns = columns[tables[i].name]
		tables[i].indexes = append(tables[i].indexes, forTraces[tables[i].name]...)
	}
	return tables, err
}

// missingFrom lists the columns that t lacks. Those that a migration adds to the
// table later count only if the schema is migrated.
func (want expected) missingFrom(t dialect.Table, migrated bool) []string {
	var missing []string
	for _, c := range want.columns {
		if _, there := t.Columns[c.name]; !there && c.name != want.unused && (migrated || !c.addedLater) {
			missing = append(missing, c.name)
		}
	}
	return missing
}

// wantedTables gives the same tables in the form that a dialect surveys.
func wantedTables(d dialect.Dialect, l Layout) ([]dialect.Wanted, error) {
	tables, err := expectedTables(d, l)
	wanted := make([]dialect.Wanted, len(tables))
	for i, t := range tables {
		w := dialect.Wanted{Name: t.name, Indexes: t.indexes, Ordered: t.ordered}
		for _, c := range t.columns {
			w.Columns = append(w.Columns, c.name)
			if c.defaulted && c.name != t.alwaysGiven {
				w.Defaulted = append(w.Defaulted, c.name)
			}
		}
		wanted[i] = w
	}
	return wanted, err
}

// column is one that a migration declares.
type column struct {
	name string
	// defaulted is set if it has a default or generated ids.
	defaulted bool
	// addedLater is set if it comes from an ALTER TABLE.
	addedLater bool
}

var (
	createTable = regexp.MustCompile(`^CREATE TABLE IF NOT EXISTS (\w+)`)
	// columnLine tells a column from a key or a constraint by its lower-case name.
	columnLine = regexp.MustCompile(`(?m)^\s+([a-z]\w*) .*$`)
	addColumn  = regexp.MustCompile(`^ALTER TABLE (\w+) ADD COLUMN (\w+)`)
)

// declaredColumns reads each table's columns, in order, from the statements of the
// migrations. Those declare one column per line, or one per ALTER TABLE.
func declaredColumns(statements []string) map[string][]column {
	columns := map[string][]column{}
	declare := func(table, name, declaration string, addedLater bool) {
		defaulted := name == "id" || slices.Contains(strings.Fields(declaration), "DEFAULT")
		columns[table] = append(columns[table], column{name, defaulted, addedLater})
	}
	for _, statement := range statements {
		if added := addColumn.FindStringSubmatch(statement); added != nil {
			declare(added[1], added[2], statement, true)
		} else if created := createTable.FindStringSubmatch(statement); created != nil {
			for _, line := range columnLine.FindAllStringSubmatch(statement, -1) {
				declare(created[1], line[1], line[0], false)
			}
		}
	}
	return columns
}
