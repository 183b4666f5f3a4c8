package postgres

import (
	"context"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

func (impl) Quote(name string) string { return `"` + name + `"` }

func (d impl) Placeholders(query string) string {
	query, _ = d.Bind(query, make([]any, strings.Count(query, "?")))
	return query
}

// ForUpdate takes the lock that the UPDATE itself would, which lets other
// transactions go on inserting rows that refer to this one.
func (impl) ForUpdate() string { return " FOR NO KEY UPDATE" }

func (impl) TryLock(ctx context.Context, tx dbconn.Querier, number int64) (got bool, err error) {
	err = dbconn.QueryRow(ctx, tx, "SELECT pg_try_advisory_xact_lock($1)", []any{number}, &got)
	return got, err
}

// Unlock has nothing to do: the lock ends with the transaction.
func (impl) Unlock(context.Context, dbconn.Querier, int64) error { return nil }
