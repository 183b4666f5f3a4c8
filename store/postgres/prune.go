package postgres

import (
	"context"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

func (d impl) Prune(ctx context.Context, tx dbconn.Querier, c dialect.Chunk) (int64, error) {
	query := `DELETE FROM ` + c.Table + ` WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM ` + c.Table + ` WHERE created_at < ` + d.Syntax().FromMillis + ` AND ` + c.Unlettered() + `
		ORDER BY created_at LIMIT ? FOR UPDATE SKIP LOCKED))`
	if c.Archive != "" {
		query = `WITH moved AS (` + query + ` RETURNING ` + dialect.StoredColumns + `)
			INSERT INTO ` + c.Archive + ` (` + dialect.StoredColumns + `) SELECT * FROM moved`
	}
	query, args := d.Bind(query, []any{c.Before, c.Limit})
	return tx.Exec(ctx, query, args...)
}
