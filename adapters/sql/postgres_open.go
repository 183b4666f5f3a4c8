package sql

import (
	"cmp"
	"context"
	stdsql "database/sql"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

func openPostgres(cfg config, edits []func(*pgx.ConnConfig)) (*stdsql.DB, error) {
	native, err := pgx.ParseConfig(cfg.driverURL())
	if err != nil {
		return nil, err
	}
	if cfg.Password != "" {
		native.Password = cfg.Password
	}
	if native.ConnectTimeout == 0 {
		native.ConnectTimeout = cfg.ConnectTimeout
	}
	if cfg.TLS != nil {
		native.TLSConfig = cfg.tlsFor(native.Host)
		// One of the fallbacks is usually the same host without TLS.
		for _, fallback := range native.Fallbacks {
			fallback.TLSConfig = cfg.tlsFor(fallback.Host)
		}
	}
	native.ValidateConnect = requirePrimary
	for _, edit := range edits {
		edit(native)
	}

	// This mode leaves nothing on the server, which suits a pooler. Those that do not
	// describe a statement would send the metadata as bytea, which JSON refuses.
	native.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	native.DescriptionCacheCapacity = cmp.Or(native.DescriptionCacheCapacity, 512)

	onError, onNotice := native.OnPgError, native.OnNotice
	// False closes the connection. A new one may reach the new primary.
	native.OnPgError = func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
		return (onError == nil || onError(conn, err)) && err.Code != pgReadOnly
	}
	native.OnNotice = func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		// The text is translated, and the code is that of any warning.
		if notice.Routine == "SyncRepWaitForLSN" {
			conn.CustomData()[unreplicatedKey] = true
		}
		if onNotice != nil {
			onNotice(conn, notice)
		}
	}
	return stdlib.OpenDB(*native), nil
}

// unreplicatedKey is set on a connection whose commit stopped waiting for a
// synchronous standby. The server reports that commit as a success, with a warning.
const unreplicatedKey = "oncemill.unreplicated"

// requirePrimary also makes pgx go on to the URL's next host.
func requirePrimary(ctx context.Context, conn *pgconn.PgConn) error {
	if err := pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn); err != nil {
		return fmt.Errorf("the broker needs the primary, with default_transaction_read_only off: %w", err)
	}
	return nil
}

func (postgres) inspect(ctx context.Context, db *stdsql.DB) (foldsCase bool, err error) {
	var schema stdsql.NullString
	if err = db.QueryRowContext(ctx, `SELECT current_schema()`).Scan(&schema); err == nil && !schema.Valid {
		err = fmt.Errorf("%w: search_path names no schema that exists and that this user has USAGE on", errUnsuitable)
	}
	return false, err
}

func (postgres) checkTables(ctx context.Context, db *stdsql.DB, table string) error {
	return firstFault(ctx, db, `
		SELECT fault FROM (
			SELECT CASE
				WHEN t.relpersistence = 'u' THEN format(
					'%1$s is unlogged, so a crash empties it: run ALTER TABLE %1$s SET LOGGED', t.oid::regclass)
				WHEN row_security_active(t.oid) AND has_table_privilege(t.oid, 'SELECT') THEN format(
					'row-level security can hide rows of %1$s: run ALTER TABLE %1$s DISABLE ROW LEVEL SECURITY', t.oid::regclass)
				WHEN s.seqcache > 1 OR s.seqincrement < 0 OR s.seqcycle THEN format(
					'%1$s gives out offsets out of order: run ALTER SEQUENCE %1$s CACHE 1 INCREMENT 1 NO CYCLE', s.seqrelid::regclass)
				END AS fault
			FROM pg_class t
			LEFT JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid AND d.classid = 'pg_class'::regclass
			LEFT JOIN pg_sequence s ON s.seqrelid = d.objid
			WHERE t.relkind IN ('r', 'p') AND (t.relname = $1 OR $1 = '' AND t.relname ~ $2) AND pg_table_is_visible(t.oid)
		) AS tables WHERE fault IS NOT NULL LIMIT 1`, table, ourTables)
}

func (p postgres) tryOwnRight(ctx context.Context, db *stdsql.DB, table string) (string, error) {
	_, err := p.lastDrawn(ctx, db, table)
	return "SELECT on the sequence of " + table, err
}
