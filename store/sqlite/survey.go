package sqlite

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Settings has nothing to read: SQLite has no server.
func (impl) Settings(context.Context, dbconn.Querier) (dialect.Settings, error) {
	return dialect.Settings{}, nil
}

// Survey has nothing to read either: there are no rights, and the tables are in the main file.
func (impl) Survey(_ context.Context, _ dbconn.Querier, wanted []dialect.Wanted) (map[string]dialect.Found, error) {
	found := make(map[string]dialect.Found, len(wanted))
	for _, w := range wanted {
		found[w.Name] = dialect.Found{Schema: "main"}
	}
	return found, nil
}
