package sqlite

import (
	"context"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

func (impl) Prune(ctx context.Context, tx dbconn.Querier, table, archive string, before int64, limit int) (int64, error) {
	// The order is total, so both statements choose the same rows.
	oldest := " FROM " + table + " WHERE created_at < ? ORDER BY created_at, " + dialect.KeyColumns + " LIMIT ?"
	if archive != "" {
		if _, err := tx.Exec(ctx, "INSERT INTO "+archive+" ("+dialect.StoredColumns+") SELECT "+dialect.StoredColumns+oldest, before, limit); err != nil {
			return 0, err
		}
	}
	return tx.Exec(ctx, "DELETE FROM "+table+" WHERE ("+dialect.KeyColumns+") IN (SELECT "+dialect.KeyColumns+oldest+")", before, limit)
}
