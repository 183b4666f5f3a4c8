package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Protect compares transaction ids. After a swallowed error PostgreSQL refuses
// every statement, so nothing can leak; after an explicit ROLLBACK it commits
// each on its own, which can be noticed but not prevented.
func (impl) Protect(ctx context.Context, conn dbconn.Conn, tx dbconn.Querier, txID string, token int64) (dialect.Protection, error) {
	const currentID = "SELECT pg_current_xact_id()::text"
	var r receipt
	if txID == "" {
		query := currentID + ", " + fmt.Sprintf(takeLabel, "$1") + ", " + receiptColumns
		if err := dbconn.QueryRow(ctx, tx, query, r.before([]any{token}), r.after(&txID, new(string))...); err != nil {
			return dialect.Protection{}, err
		}
	}
	first := txStateOf(conn)
	over := func() bool {
		now := txStateOf(conn)
		return now == ended || (now == open && first == marked)
	}
	return dialect.Protection{Receipt: r.Receipt, Over: over, Verify: func(ctx context.Context) error {
		if txStateOf(conn) == marked {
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

// txState is what a connection knows of its transaction.
type txState int

const (
	unknown txState = iota
	// ended includes aborted.
	ended
	// open is some healthy transaction, and marked that of the claim.
	open
	marked
)

// txStateOf needs no round trip.
func txStateOf(conn dbconn.Conn) txState {
	state := unknown
	_ = conn.Raw(func(driverConn any) error {
		c, ok := driverConn.(interface{ Conn() *pgx.Conn })
		if !ok {
			return nil
		}
		switch pg := c.Conn().PgConn(); {
		case pg.IsBusy() || pg.IsClosed():
		case pg.TxStatus() != 'T':
			state = ended
		case pg.ParameterStatus(mark) == "on":
			state = marked
		default:
			state = open
		}
		return nil
	})
	return state
}
