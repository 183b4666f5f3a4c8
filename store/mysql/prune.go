package mysql

import (
	"context"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

// Prune picks its rows first, because DELETE cannot pass over locked ones.
func (d impl) Prune(ctx context.Context, tx dbconn.Querier, table, archive string, before int64, limit int) (int64, error) {
	var keys []any
	query, args := d.Bind("SELECT "+dialect.KeyColumns+" FROM "+table+" WHERE created_at < "+d.Syntax().FromMillis+
		" ORDER BY created_at LIMIT ? FOR UPDATE SKIP LOCKED", []any{before, limit})
	err := tx.Query(ctx, func(scan dbconn.Scan) error {
		var consumer, bizType, bizID []byte
		var executeTime int64
		err := scan(&consumer, &bizType, &bizID, &executeTime)
		keys = append(keys, consumer, bizType, bizID, executeTime)
		return err
	}, query, args...)
	if err != nil || len(keys) == 0 {
		return 0, err
	}
	chosen, args := d.Bind(" FROM "+table+" FORCE INDEX (PRIMARY) WHERE ("+dialect.KeyColumns+") IN ("+dialect.List("(?,?,?,?)", len(keys)/4)+")", keys)
	if archive != "" {
		if _, err := tx.Exec(ctx, "INSERT INTO "+archive+" ("+dialect.StoredColumns+") SELECT "+dialect.StoredColumns+chosen, args...); err != nil {
			return 0, err
		}
	}
	return tx.Exec(ctx, "DELETE "+table+chosen, args...)
}
