package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oncemill/oncemill/internal/testkit/services"
)

// fillers is how many connections fill a table, each a range of its own.
const fillers = 2

// fill adds count rows to a table. values is a select list over n, which runs from 0.
// It returns once the server has little left to do about them.
func (db *database) fill(ctx context.Context, table, columns, values string, count int) error {
	start := time.Now()
	insert := "INSERT INTO " + table + " (" + columns + ") SELECT " + values
	fill := db.fillMySQL
	if db.kind == services.Postgres {
		fill = db.fillPostgres
	}
	if err := fill(ctx, table, insert, count); err != nil {
		return fmt.Errorf("fill %s: %w", table, err)
	}
	db.job.progress("filled %s with %d rows in %.1fs", table, count, time.Since(start).Seconds())
	return nil
}

func inShares(ctx context.Context, count int, share func(ctx context.Context, from, to int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := range fillers {
		group.Go(func() error { return share(ctx, count*i/fillers, count*(i+1)/fillers) })
	}
	return group.Wait()
}

// fillPostgres builds the indexes afterwards, which is several times faster than keeping them.
func (db *database) fillPostgres(ctx context.Context, table, insert string, count int) error {
	var drop, rebuild string
	err := db.QueryRowContext(ctx, `
		SELECT string_agg(CASE WHEN c.oid IS NULL THEN format('DROP INDEX %s', i.indexrelid::regclass)
				ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', i.indrelid::regclass, c.conname) END, ';'),
			string_agg(CASE WHEN c.oid IS NULL THEN pg_get_indexdef(i.indexrelid)
				ELSE format('ALTER TABLE %s ADD CONSTRAINT %I %s', i.indrelid::regclass, c.conname, pg_get_constraintdef(c.oid)) END, ';')
		FROM pg_index i LEFT JOIN pg_constraint c ON c.conindid = i.indexrelid
		WHERE i.indrelid = $1::text::regclass`, table).Scan(&drop, &rebuild)
	if err != nil {
		return err
	}
	if err := db.exec(ctx, drop); err != nil {
		return err
	}
	err = inShares(ctx, count, func(ctx context.Context, from, to int) error {
		// In the select list the series is streamed, and in FROM it would be stored first.
		return db.exec(ctx, fmt.Sprintf("%s FROM (SELECT generate_series(%d::bigint, %d) AS n) series", insert, from, to-1))
	})
	if err != nil {
		return err
	}
	// Autovacuum would otherwise start on the new rows in the middle of a round.
	return db.exec(ctx, "VACUUM (ANALYZE) "+table, "SET LOCAL maintenance_work_mem = '512MB';"+rebuild)
}

// mysqlChunk is the rows of one statement.
const mysqlChunk = 20_000

func (db *database) fillMySQL(ctx context.Context, table, insert string, count int) error {
	err := inShares(ctx, count, func(ctx context.Context, from, to int) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer discard(conn)
		// It needs a privilege, and only saves time.
		_, _ = conn.ExecContext(ctx, "SET sql_log_bin = 0")
		statements := []string{
			fmt.Sprintf("SET cte_max_recursion_depth = %d", mysqlChunk),
			fmt.Sprintf("CREATE TEMPORARY TABLE steps (i BIGINT PRIMARY KEY) WITH RECURSIVE s (i) AS "+
				"(SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i + 1 < %d) SELECT i FROM s", min(mysqlChunk, to-from)),
		}
		for ; from < to; from += mysqlChunk {
			statements = append(statements, fmt.Sprintf("%s FROM (SELECT i + %d AS n FROM steps WHERE i < %d) series", insert, from, to-from))
		}
		for _, statement := range statements {
			if _, err := conn.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return db.exec(ctx, "ANALYZE TABLE "+table)
}

// discard keeps a connection with changed settings out of the pool.
func discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }

// flush has the server write out the filled tables now, and not during a round.
// That needs a privilege, so a refusal is only reported.
func (db *database) flush(ctx context.Context, table string) {
	conn, err := db.Conn(ctx)
	if err == nil {
		defer discard(conn) // which also releases MySQL's lock
		_, err = conn.ExecContext(ctx, db.either("CHECKPOINT", "FLUSH TABLES "+table+" FOR EXPORT"))
	}
	if err != nil {
		say(db.job.stderr, "%s may still be writing %s during the rounds: %v", db.kind, table, err)
	}
}

// hex16 is the SQL for a number as 16 hex digits, in bytes.
func (db *database) hex16(number string) string {
	return db.either("lpad(to_hex("+number+"), 16, '0')::bytea", "LOWER(LPAD(HEX("+number+"), 16, '0'))")
}

// inMillis is the SQL for the time that many milliseconds from now.
func (db *database) inMillis(number string) string {
	return db.either("now() + ("+number+") * interval '1 millisecond'", "UTC_TIMESTAMP(6) + INTERVAL (("+number+") * 1000) MICROSECOND")
}
