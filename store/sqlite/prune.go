package sqlite

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

func (impl) Prune(ctx context.Context, tx dbconn.Querier, c dialect.Chunk) (int64, error) {
	// The order is total, so both statements choose the same rows.
	oldest := " FROM " + c.Table + " WHERE created_at < ? AND " + c.Unlettered() + " ORDER BY created_at, " + dialect.KeyColumns + " LIMIT ?"
	if c.Archive != "" {
		if _, err := tx.Exec(ctx, "INSERT INTO "+c.Archive+" ("+dialect.StoredColumns+") SELECT "+dialect.StoredColumns+oldest, c.Before, c.Limit); err != nil {
			return 0, err
		}
	}
	return tx.Exec(ctx, "DELETE FROM "+c.Table+" WHERE ("+dialect.KeyColumns+") IN (SELECT "+dialect.KeyColumns+oldest+")", c.Before, c.Limit)
}
