package postgres

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

func (d impl) Prune(ctx context.Context, tx dbconn.Querier, c dialect.Chunk) (int64, error) {
	// A ctid is a row's address within one partition, so it takes a tableoid to
	// name the row. The first condition has each partition fetch by address,
	// and IS TRUE keeps the second from becoming a join, which could be quadratic.
	query := `DELETE FROM ` + c.Table + `
		WHERE ctid = ANY (ARRAY(SELECT ctid FROM chosen)) AND ((tableoid, ctid) IN (SELECT tableoid, ctid FROM chosen)) IS TRUE`
	with := `WITH chosen AS MATERIALIZED (
		SELECT tableoid, ctid FROM ` + c.Table + ` WHERE created_at < ` + d.Syntax().FromMillis + ` AND ` + c.Unlettered() + `
		ORDER BY created_at LIMIT ? FOR UPDATE SKIP LOCKED) `
	if c.Archive != "" {
		query = `, moved AS (` + query + ` RETURNING ` + dialect.StoredColumns + `)
			INSERT INTO ` + c.Archive + ` (` + dialect.StoredColumns + `) SELECT * FROM moved`
	}
	query, args := d.Bind(with+query, []any{c.Before, c.Limit})
	return tx.Exec(ctx, query, args...)
}
