package sql

import (
	"context"
	stdsql "database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/oncemill/oncemill/internal/backoff"
)

type postgres struct{}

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

func (postgres) statements() *statements {
	return &statements{
		addSlots: `INSERT INTO oncemill_group_slot (topic, group_name, slot, offset_acked, last_read) VALUES %s ON CONFLICT DO NOTHING`,
		heartbeat: `
			INSERT INTO oncemill_group_member (topic, group_name, member_id, expires_at)
			VALUES (?, ?, ?, now() + ?::bigint * interval '1 microsecond')
			ON CONFLICT (topic, group_name, member_id) DO UPDATE SET expires_at = now() + ?::bigint * interval '1 microsecond'`,
		now: `now()`,
		extendLeases: `WITH free AS (SELECT topic, group_name, member_id FROM oncemill_group_member WHERE %s FOR UPDATE NOWAIT)
			UPDATE oncemill_group_member SET expires_at = now() + ?::bigint * interval '1 microsecond' WHERE (topic, group_name, member_id) IN (SELECT * FROM free)`,
		// pgx cancels a statement that it gives up.
		selectBriefly: `SELECT`,
		createdAt:     `(extract(epoch FROM created_at) * 1000000)::bigint`,
		instant:       `(extract(epoch FROM created_at::timestamptz) * 1000000)::bigint`,
		precision:     time.Microsecond,
		limit:         `FETCH FIRST %d ROWS WITH TIES`,
		stockUnacked:  `(m.transaction_id, m."offset") > (g.last_processed_transaction_id, COALESCE(g.offset_acked, 0))`,
	}
}

func (p postgres) create(ctx context.Context, db *stdsql.DB, table string) error {
	index := "oncemill~" + digest(table)
	relations := []struct{ name, create string }{
		{"oncemill_group_slot", `CREATE TABLE oncemill_group_slot (
			topic        BYTEA    NOT NULL,
			group_name   BYTEA    NOT NULL,
			slot         SMALLINT NOT NULL,
			offset_acked BIGINT   NOT NULL DEFAULT 0,
			member_id    TEXT     NOT NULL DEFAULT '',
			` + markColumn + `,
			PRIMARY KEY (topic, group_name, slot)
		)`},
		{"oncemill_group_member", `CREATE TABLE oncemill_group_member (
			topic      BYTEA       NOT NULL,
			group_name BYTEA       NOT NULL,
			member_id  TEXT        NOT NULL,
			expires_at TIMESTAMPTZ NOT NULL,
			PRIMARY KEY (topic, group_name, member_id)
		)`},
		{table, p.schema(table).SchemaInitializingQueries("")[0].Query},
		// The stock primary key starts with the transaction id, and we read by offset.
		{index, fmt.Sprintf(`CREATE INDEX %s ON %s ("offset")`, p.quote(index), p.quote(table))},
	}
	return inTx(ctx, db, func(tx *stdsql.Tx) error {
		if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(hashtext('oncemill_group_slot'))`); err != nil {
			return err
		}
		// What is new goes beside the group tables, where their other users will find it.
		_, err := tx.ExecContext(ctx, `
			SELECT set_config('search_path', relnamespace::regnamespace || ',' || current_setting('search_path'), true)
			FROM pg_class WHERE oid = to_regclass('oncemill_group_slot')`)
		if err != nil {
			return err
		}
		// IF NOT EXISTS looks in one schema only, so it could make an empty table that
		// hides the real one. For an index it would also wait for writers.
		for _, r := range relations {
			var exists bool
			err := tx.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid))`, r.name).Scan(&exists)
			if err == nil && !exists {
				_, err = tx.ExecContext(ctx, r.create)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (postgres) runBriefly(ctx context.Context, db *stdsql.DB, query string) error {
	return inBriefTx(ctx, db, func(tx *stdsql.Tx) error {
		_, err := tx.ExecContext(ctx, query)
		return err
	})
}

// inTx runs a transaction that the server ends, locks and all, if this process freezes.
func inTx(ctx context.Context, db *stdsql.DB, work func(*stdsql.Tx) error) error {
	tx, err := db.BeginTx(ctx, &stdsql.TxOptions{Isolation: stdsql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, `SET LOCAL idle_in_transaction_session_timeout = '10s'`); err != nil {
		return err
	}
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// inBriefTx is inTx for work whose wait for a lock holds up others.
func inBriefTx(ctx context.Context, db *stdsql.DB, work func(*stdsql.Tx) error) error {
	return inTx(ctx, db, func(tx *stdsql.Tx) error {
		if _, err := tx.ExecContext(ctx, `SET LOCAL lock_timeout = '1s'`); err != nil {
			return err
		}
		return work(tx)
	})
}

// A value is limited to 1 GB, and bytea doubles in size when sent as text.
func (postgres) maxStatementBytes() int { return 500 << 20 }

func (postgres) insert(ctx context.Context, db *stdsql.DB, q wmsql.Query) error {
	// The settings last through the commit and no longer, so they hold behind a pooler.
	// The first lets the warning about a standby reach us.
	q.Query = `WITH inserted AS (` + q.Query + `)
		SELECT set_config('client_min_messages', 'warning', true),
		       CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(driverConn any) error {
		native := driverConn.(*stdlib.Conn).Conn() // openPostgres made the pool.
		delete(native.PgConn().CustomData(), unreplicatedKey)
		_, err := native.Exec(ctx, q.Query, q.Args...)
		switch {
		case err != nil && ctx.Err() == nil && pgconn.SafeToRetry(err):
			return fmt.Errorf("%w: %w", sqldriver.ErrBadConn, err)
		case err == nil && native.PgConn().CustomData()[unreplicatedKey] != nil:
			return errors.New("the wait for a synchronous standby was cancelled, so a failover could lose the message")
		}
		return err
	})
}

// awaitWriters watches the table's locks, and takes none. An INSERT locks the
// table before it draws an offset, and unlocks after its commit is visible.
func (p postgres) awaitWriters(ctx context.Context, db *stdsql.DB, table string, _, _ int64) error {
	// A prepared transaction has no pid, and may have changed its virtual id.
	const query = `
		SELECT coalesce(string_agg(virtualtransaction, ','), ''), coalesce(min(pid)::text, 'none: see pg_prepared_xacts'), pg_is_in_recovery()
		FROM pg_locks
		WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock' AND granted
		  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		  AND ($2 = '' OR pid IS NULL OR virtualtransaction = ANY (string_to_array($2, ',')))`
	var writers, pid string
	for wait := time.Millisecond; wait < time.Second; wait *= 2 {
		var standby bool
		err := db.QueryRowContext(ctx, query, p.quote(table), writers).Scan(&writers, &pid, &standby)
		switch {
		case standby:
			return errors.New("a read went to a standby, which does not show the primary's writers: have the pooler send all to the primary")
		case err != nil, writers == "":
			return err
		}
		backoff.Sleep(ctx, wait)
	}
	return fmt.Errorf("%w (pid %s)", errWritersBusy, pid)
}

const (
	pgReadOnly    = "25006"
	pgLockTimeout = "55P03"
)

func pgCode(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func (postgres) classify(err error) errorKind {
	switch code := pgCode(err); {
	case code == pgReadOnly, errors.Is(err, sqldriver.ErrBadConn):
		return kindStaleConn
	case code == "42P01":
		return kindNoTable
	case code == "42703":
		return kindNoColumn
	case code == "42501":
		return kindDenied
	case strings.HasPrefix(code, "22P"), code == "22001", code == "22021":
		return kindBadMessage
	case strings.HasPrefix(code, "28"), strings.HasPrefix(code, "42"), code == "3D000", code == "22023":
		return kindBadConfig
	}
	return kindOutage
}
