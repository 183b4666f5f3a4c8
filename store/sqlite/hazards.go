package sqlite

import "github.com/oncemill/oncemill/internal/database/dialect"

// Hazards has only one, because SQLite's other settings belong to each connection,
// and cannot be seen from another.
func (impl) Hazards() []dialect.Hazard {
	return []dialect.Hazard{
		{
			Condition: "(SELECT journal_mode FROM pragma_journal_mode) <> 'wal'",
			Problem:   "the file has no write-ahead log, so readers and writers block each other",
			Fix:       "open it with sqlite.Open, or run PRAGMA journal_mode = WAL",
		},
	}
}
