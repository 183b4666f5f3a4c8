package sql

import (
	"context"
	stdsql "database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

type postgres struct{}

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
	// Each size of batch is another statement, and the server would keep a plan for each.
	if native.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		native.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	if cfg.TLS != nil {
		native.TLSConfig = cfg.tlsFor(native.Host)
		// One of the fallbacks is usually the same host without TLS.
		for _, fallback := range native.Fallbacks {
			fallback.TLSConfig = cfg.tlsFor(fallback.Host)
		}
	}
	for _, edit := range edits {
		edit(native)
	}
	return stdlib.OpenDB(*native), nil
}

func (postgres) inspect(ctx context.Context, db *stdsql.DB) (serverInfo, error) {
	// A value is limited to 1 GB, and bytea doubles in size when sent as text.
	return serverInfo{maxStatementBytes: 500 << 20}, db.PingContext(ctx)
}

func (postgres) quote(name string) string { return `"` + name + `"` }

func (p postgres) schema(table string) wmsql.SchemaAdapter {
	return wmsql.DefaultPostgreSQLSchema{
		GenerateMessagesTableName: func(string) string { return p.quote(table) },
		GeneratePayloadType:       func(string) string { return "BYTEA" },
	}
}

func (postgres) bind(query string) string {
	var out strings.Builder
	for i, part := range strings.Split(query, "?") {
		if i > 0 {
			out.WriteString("$" + strconv.Itoa(i))
		}
		out.WriteString(part)
	}
	return out.String()
}

func (postgres) statements() *groupStatements {
	return &groupStatements{
		addSlots: `INSERT INTO oncemill_group_slot (topic, group_name, slot) VALUES %s ON CONFLICT DO NOTHING`,
		heartbeat: `
			INSERT INTO oncemill_group_member (topic, group_name, member_id, expires_at)
			VALUES (?, ?, ?, now() + ?::bigint * interval '1 microsecond')
			ON CONFLICT (topic, group_name, member_id) DO UPDATE SET expires_at = excluded.expires_at`,
		now: `now()`,
	}
}

func (p postgres) create(ctx context.Context, db *stdsql.DB, table string) error {
	tx, err := db.BeginTx(ctx, &stdsql.TxOptions{Isolation: stdsql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback()
	queries := []string{
		// IF NOT EXISTS does not protect against a concurrent creator.
		`SELECT pg_advisory_xact_lock(hashtext('oncemill_group_slot'))`,
		`CREATE TABLE IF NOT EXISTS oncemill_group_slot (
			topic        BYTEA    NOT NULL,
			group_name   BYTEA    NOT NULL,
			slot         SMALLINT NOT NULL,
			offset_acked BIGINT   NOT NULL DEFAULT 0,
			member_id    TEXT     NOT NULL DEFAULT '',
			PRIMARY KEY (topic, group_name, slot)
		)`,
		`CREATE TABLE IF NOT EXISTS oncemill_group_member (
			topic      BYTEA       NOT NULL,
			group_name BYTEA       NOT NULL,
			member_id  TEXT        NOT NULL,
			expires_at TIMESTAMPTZ NOT NULL,
			PRIMARY KEY (topic, group_name, member_id)
		)`,
	}
	for _, q := range p.schema(table).SchemaInitializingQueries("") {
		queries = append(queries, q.Query)
	}
	for _, query := range queries {
		if _, err := tx.ExecContext(ctx, query); err != nil {
			return err
		}
	}

	// The stock primary key starts with the transaction id, and we read by offset.
	// CREATE INDEX waits for writers even with IF NOT EXISTS, so look first.
	index := p.quote("oncemill~" + digest(table))
	var indexed bool
	if err := tx.QueryRowContext(ctx, `SELECT to_regclass($1) IS NOT NULL`, index).Scan(&indexed); err != nil {
		return err
	}
	if !indexed {
		if _, err := tx.ExecContext(ctx, fmt.Sprintf(`CREATE INDEX IF NOT EXISTS %s ON %s ("offset")`, index, p.quote(table))); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func (p postgres) lastDrawn(ctx context.Context, db *stdsql.DB, table string) (offset int64, err error) {
	var sequence string
	if err := db.QueryRowContext(ctx, `SELECT pg_get_serial_sequence($1, 'offset')`, p.quote(table)).Scan(&sequence); err != nil {
		return 0, err
	}
	// The server has quoted the name.
	err = db.QueryRowContext(ctx, `SELECT last_value - (NOT is_called)::int FROM `+sequence).Scan(&offset)
	return offset, err
}

// awaitWriters watches the table's locks, and takes none. An INSERT locks the
// table before it draws an offset, and unlocks after its commit is visible.
func (p postgres) awaitWriters(ctx context.Context, db *stdsql.DB, table string, _, _ int64) error {
	// A prepared transaction has no pid, and may have changed its virtual id.
	const query = `
		SELECT coalesce(string_agg(virtualtransaction, ','), '') FROM pg_locks
		WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock' AND granted
		  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		  AND ($2 = '' OR pid IS NULL OR virtualtransaction = ANY (string_to_array($2, ',')))`
	var writers string
	for wait := time.Millisecond; wait < time.Second; wait *= 2 {
		if err := db.QueryRowContext(ctx, query, p.quote(table), writers).Scan(&writers); err != nil || writers == "" {
			return err
		}
		sleep(ctx, wait)
	}
	return errWritersBusy
}

func (postgres) classify(err error) errorKind {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return kindOutage
	}
	switch code := refusal.Code; {
	case code == "42P01":
		return kindNoTable
	case strings.HasPrefix(code, "22P"), code == "22001", code == "22021":
		return kindBadMessage
	case strings.HasPrefix(code, "28"), strings.HasPrefix(code, "42"), code == "3D000", code == "22023":
		return kindBadConfig
	}
	return kindOutage
}
