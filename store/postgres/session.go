package postgres

import (
	"context"
	"database/sql"
	"io"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// server needs no state: each statement brings back what must be known.
type server struct{}

func (impl) NewServer() dialect.Server { return server{} }

func (server) Socket(driverConn any) io.Closer {
	if c, ok := driverConn.(interface{ Conn() *pgx.Conn }); ok {
		return c.Conn().PgConn().Conn()
	}
	return nil
}

func (server) SaysReadOnly(err error) bool { return sqlState(err) == stateReadOnly }

func (server) ReadOnly(ctx context.Context, q dbconn.Querier) (readOnly bool, err error) {
	query, args := impl{}.Bind("SELECT current_setting('transaction_read_only') = 'on'", nil)
	err = dbconn.QueryRow(ctx, q, query, args, &readOnly)
	return readOnly, err
}

// Running takes its own row as the proof that it can see the others. It cannot
// after SET ROLE, or with track_activities off.
func (server) Running(ctx context.Context, q dbconn.Querier) (ages []time.Duration, visible bool, err error) {
	query, args := impl{}.Bind(`
		SELECT pid = pg_backend_pid(), (extract(epoch FROM clock_timestamp() - query_start) * 1000)::bigint
		FROM pg_stat_activity WHERE usename = session_user AND datname = current_database() AND state = 'active'`, nil)
	err = q.Query(ctx, func(scan dbconn.Scan) error {
		var own bool
		var millis sql.NullInt64
		err := scan(&own, &millis)
		if visible = visible || own; !own {
			ages = append(ages, time.Duration(millis.Int64)*time.Millisecond)
		}
		return err
	}, query, args...)
	if (impl{}).Classify(err) == dialect.Refused {
		return nil, false, nil
	}
	return ages, visible, err
}

// Incarnation also changes with TRUNCATE, which gives a table a new file.
func (server) Incarnation(ctx context.Context, q dbconn.Querier, table string) (incarnation string, err error) {
	query, args := impl{}.Bind("SELECT concat_ws('/', "+started+", oid, relfilenode) FROM pg_class WHERE oid = ?::text::regclass", []any{table})
	err = dbconn.QueryRow(ctx, q, query, args, &incarnation)
	return incarnation, err
}

// takeLabel is a format for a column that labels the transaction with the token
// in a placeholder. A process id would not do: a pooler shows a false one.
const takeLabel = "pg_try_advisory_xact_lock_shared(%s::bigint)::text"

// Label sends nothing, since the transaction's first statement takes the label.
func (server) Label(_ context.Context, _ dbconn.Conn, _ dbconn.Querier, token int64) (int64, error) {
	return token, nil
}

// Kill spares a commit that waits for the standby, which would become visible.
func (server) Kill(ctx context.Context, q dbconn.Querier, label int64) (killed bool, err error) {
	query, args := impl{}.Bind(`
		SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = ?
		  AND wait_event IS DISTINCT FROM 'SyncRep'`, []any{label})
	err = q.Query(ctx, func(scan dbconn.Scan) error { return scan(&killed) }, query, args...)
	return killed, err
}

// IsAnother does not go by the label, which a transaction loses as soon as a statement fails.
func (server) IsAnother(ctx context.Context, q dbconn.Querier, _ int64, r dialect.Receipt) (bool, error) {
	var now int64
	query, args := impl{}.Bind("SELECT "+started, nil)
	err := dbconn.QueryRow(ctx, q, query, args, &now)
	return r.Started != 0 && now != r.Started, err
}
