package postgres

import (
	"context"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

func (d impl) Prune(ctx context.Context, tx dbconn.Querier, table, archive string, before int64, limit int) (int64, error) {
	query := `DELETE FROM ` + table + ` WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM ` + table + ` WHERE created_at < ` + d.Syntax().FromMillis + `
		ORDER BY created_at LIMIT ? FOR UPDATE SKIP LOCKED))`
	if archive != "" {
		query = `WITH moved AS (` + query + ` RETURNING ` + dialect.StoredColumns + `)
			INSERT INTO ` + archive + ` (` + dialect.StoredColumns + `) SELECT * FROM moved`
	}
	query, args := d.Bind(query, []any{before, limit})
	return tx.Exec(ctx, query, args...)
}
