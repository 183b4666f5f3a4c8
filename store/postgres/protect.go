package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

// Protect compares transaction ids. After a swallowed error PostgreSQL refuses
// every statement, so nothing can leak; after an explicit ROLLBACK it commits
// each on its own, which can be noticed but not prevented.
func (impl) Protect(ctx context.Context, conn dbconn.Conn, tx dbconn.Querier, txID string) (dialect.Protection, error) {
	const currentID = "SELECT pg_current_xact_id()::text"
	if txID == "" {
		if err := dbconn.QueryRow(ctx, tx, currentID, nil, &txID); err != nil {
			return dialect.Protection{}, err
		}
	}
	return dialect.Protection{Verify: func(ctx context.Context) error {
		if stillMarked(conn) {
			return nil
		}
		var now string
		err := dbconn.QueryRow(ctx, tx, currentID, nil, &now)
		switch {
		case sqlState(err) == "25P02": // the transaction is aborted
			return dialect.ErrEnded
		case err == nil && now != txID:
			return dialect.ErrLeaked
		}
		return err
	}}, nil
}

// A claim marks its transaction by switching this setting on until it ends. That
// has no effect on a transaction that has begun, and from version 14 the server
// reports each change, so the end shows with no round trip.
const (
	mark    = "default_transaction_read_only"
	setMark = "set_config('" + mark + "', 'on', true)"
)

// stillMarked reports whether conn is known to be in the healthy transaction of its claim.
func stillMarked(conn dbconn.Conn) (marked bool) {
	_ = conn.Raw(func(driverConn any) error {
		if c, ok := driverConn.(interface{ Conn() *pgx.Conn }); ok {
			pg := c.Conn().PgConn()
			marked = !pg.IsBusy() && !pg.IsClosed() && pg.TxStatus() == 'T' && pg.ParameterStatus(mark) == "on"
		}
		return nil
	})
	return marked
}
