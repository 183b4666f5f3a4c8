package tables

import (
	"context"
	"strings"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// lookUp runs a SELECT whose first condition is "column IN (...)", with one index seek for
// each of values, which must be distinct. args are for the placeholders after that list.
//
// Given a long list and no statistics, PostgreSQL would read the whole table for each call.
// So there the list becomes a lateral join, and OFFSET 0 keeps the planner from undoing that.
// The subquery hides the list's length, which could raise the estimate enough to start the JIT compiler.
func lookUp(ctx context.Context, db *database.DB, each func(dbconn.Scan) error, statement string, values [][]byte, args ...any) error {
	if len(values) == 0 {
		return nil
	}
	var all []any
	if db.Syntax().Name == "postgres" {
		all = append(all, values)
		statement = "SELECT found.* FROM unnest((SELECT ?::bytea[])) AS wanted (value), LATERAL (" +
			strings.Replace(statement, "IN (...)", "= wanted.value", 1) + " OFFSET 0) found"
	} else {
		for _, value := range values {
			all = append(all, value)
		}
		statement = withList(statement, "?", len(values))
	}
	return db.Query(ctx, db.Pool(), each, statement, append(all, args...)...)
}

// distinct returns what value gives for each item, once.
func distinct[T any](items []T, value func(T) string) [][]byte {
	seen, values := make(map[string]bool, len(items)), make([][]byte, 0, len(items))
	for _, item := range items {
		if v := value(item); !seen[v] {
			seen[v], values = true, append(values, append([]byte{}, v...))
		}
	}
	return values
}

func itself(s string) string { return s }
