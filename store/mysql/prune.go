package mysql

import (
	"context"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Prune picks its rows first, because DELETE cannot pass over locked ones.
func (d impl) Prune(ctx context.Context, tx dbconn.Querier, c dialect.Chunk) (int64, error) {
	var keys []any
	query, args := d.Bind("SELECT "+dialect.KeyColumns+" FROM "+c.Table+" FORCE INDEX ("+dialect.Unqualified(c.Table)+"_created) WHERE created_at < "+d.Syntax().FromMillis+
		" AND "+c.Unlettered()+" ORDER BY created_at LIMIT ? FOR UPDATE SKIP LOCKED", []any{c.Before, c.Limit})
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
	// Joined, each key is one seek. With a list of keys DELETE may scan the
	// table despite any hint, and wait for every open claim.
	chosen, args := d.Bind(" FROM (SELECT ? AS c, ? AS t, ? AS i, ? AS e"+strings.Repeat(" UNION ALL SELECT ?,?,?,?", len(keys)/4-1)+
		") chosen STRAIGHT_JOIN "+c.Table+" r FORCE INDEX (PRIMARY) ON ("+dialect.KeyColumns+") = (c, t, i, e)", keys)
	if c.Archive != "" {
		if _, err := tx.Exec(ctx, "INSERT INTO "+c.Archive+" ("+dialect.StoredColumns+") SELECT "+dialect.StoredColumns+chosen, args...); err != nil {
			return 0, err
		}
	}
	// MariaDB's sql_safe_updates takes the list of keys for a table that is scanned. MySQL skips the comment.
	return tx.Exec(ctx, "/*M! SET STATEMENT sql_safe_updates = 0 FOR */ DELETE r"+chosen, args...)
}
