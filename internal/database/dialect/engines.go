package dialect

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Engines is a dialect in which some tables have no transactions.
type Engines interface {
	// CheckEngine refuses such a table of the user's. table is "name" or
	// "schema.name", unquoted.
	CheckEngine(ctx context.Context, q dbconn.Querier, table string) error
}
