package mysql

import (
	"context"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Claim takes the error for a duplicate key to mean that a lone record was not new.
func (d impl) Claim(ctx context.Context, tx dbconn.Querier, insert string, args []any, _ int) (dialect.Claimed, error) {
	query, args := d.Bind(insert, args)
	n, err := tx.Exec(ctx, query, args...)
	if errorNumber(err) == errDuplicateKey {
		return dialect.Claimed{}, nil
	}
	return dialect.Claimed{Inserted: int(n)}, err
}

// Protect needs both of its halves. A deadlock rolls the whole transaction
// back; if the handler carries on, autocommit=0 keeps its later statements
// from committing, and the lost savepoint shows that they must not.
func (impl) Protect(ctx context.Context, conn dbconn.Conn, tx dbconn.Querier, _ string, _ int64) (dialect.Protection, error) {
	for _, statement := range [...]string{"SET autocommit=0", "SAVEPOINT oncemill"} {
		if _, err := tx.Exec(ctx, statement); err != nil {
			return dialect.Protection{}, err
		}
	}
	return dialect.Protection{
		Verify: func(ctx context.Context) error {
			_, err := tx.Exec(ctx, "RELEASE SAVEPOINT oncemill")
			if errorNumber(err) == errNoSuchSavepoint {
				return dialect.ErrEnded
			}
			return err
		},
		Restore: func(ctx context.Context) error {
			_, err := conn.Exec(ctx, "SET autocommit=1")
			return err
		},
	}, nil
}
