package mysql

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

func (impl) Quote(name string) string { return "`" + name + "`" }

func (impl) Placeholders(query string) string { return query }

func (impl) ForUpdate() string { return " FOR UPDATE" }

func (impl) TryLock(ctx context.Context, tx dbconn.Querier, number int64) (bool, error) {
	var got sql.NullInt64
	err := dbconn.QueryRow(ctx, tx, fmt.Sprintf("SELECT GET_LOCK('oncemill:%d', 0)", number), nil, &got)
	return got.Int64 == 1, err
}

func (impl) Unlock(ctx context.Context, tx dbconn.Querier, number int64) error {
	_, err := tx.Exec(ctx, fmt.Sprintf("DO RELEASE_LOCK('oncemill:%d')", number))
	return err
}
