package schema

import (
	"context"
	"database/sql"
	"fmt"
	"io/fs"
	"strings"
	"text/template"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Version is the schema version that this build reads and writes.
const Version = 2

// Statements returns the SQL that takes a database from one version, 0 for
// none, to [Version]. Each version's number is stored last, and MySQL commits
// DDL as it goes, so every statement before that must be safe to run twice.
// ADD COLUMN is the exception: [Migrate] skips it if the column is there.
//
// Start-up learns each table's columns from these statements: see declaredColumns.
//
// A statement that alters a table first sets a short lock timeout. Otherwise it
// would queue behind a backup, and the table's writers would queue behind it.
func Statements(d dialect.Dialect, l Layout, from int) ([]string, error) {
	var statements []string
	for v := from + 1; v <= Version; v++ {
		files, err := fs.Glob(d.Migrations(), fmt.Sprintf("migrations/%03d_*.sql", v))
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			rendered, err := Render(d, l, file)
			if err != nil {
				return nil, err
			}
			statements = append(statements, rendered...)
		}
		if v == 1 {
			statements = append(statements,
				fmt.Sprintf("INSERT INTO %s (name, value) VALUES ('version', 1), ('shards', %d), ('store_id', %s)",
					l.Meta(), len(l.Records), d.Syntax().Random))
			continue
		}
		rows := fmt.Sprintf("('version_%d', %[1]d)", v)
		if from == 0 && v == Version {
			// No pruner of an earlier version has run here, which reconciling needs to know.
			rows += fmt.Sprintf(", ('created_as', %d)", v)
		}
		statements = append(statements, fmt.Sprintf("INSERT INTO %s (name, value) VALUES %s", l.Meta(), rows))
	}
	return statements, nil
}

// Render returns the statements of one migration file.
func Render(d dialect.Dialect, l Layout, file string) ([]string, error) {
	tmpl, err := template.ParseFS(d.Migrations(), file)
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	if err := tmpl.Execute(&text, l); err != nil {
		return nil, err
	}
	var statements []string
	for statement := range strings.SplitSeq(text.String(), ";") {
		if statement = strings.TrimSpace(statement); statement != "" {
			statements = append(statements, statement)
		}
	}
	return statements, nil
}

// Migrate brings the schema up to [Version]. A current schema costs no lock
// and no DDL, and several processes may migrate at once.
func Migrate(ctx context.Context, pool dbconn.Pool, d dialect.Dialect, l Layout) error {
	return retryConflicts(ctx, d, func() error {
		meta, err := ReadMeta(ctx, pool, d, l)
		if err != nil || meta.Version >= Version {
			return err
		}
		return Locked(ctx, pool, d, func(tx dbconn.Querier) error { return migrate(ctx, tx, d, l) })
	})
}

func migrate(ctx context.Context, tx dbconn.Querier, d dialect.Dialect, l Layout) error {
	meta, err := ReadMeta(ctx, tx, d, l)
	if err != nil {
		return err
	}
	if meta.Version == 0 {
		// A table of the same name that was there before must not be adopted unseen.
		if err := checkTables(ctx, tx, d, l, false); err != nil {
			return err
		}
	}
	statements, err := Statements(d, l, meta.Version)
	if err != nil {
		return err
	}
	for _, statement := range statements {
		done, err := columnIsThere(ctx, tx, d, statement)
		if skipper, ok := d.(dialect.StatementSkipper); ok && err == nil && !done {
			done, err = skipper.LeavesToOperator(ctx, tx, statement)
		}
		if err == nil && !done {
			err = Run(ctx, tx, []string{statement})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// columnIsThere stands in for ADD COLUMN IF NOT EXISTS, which MySQL and SQLite lack.
func columnIsThere(ctx context.Context, q dbconn.Querier, d dialect.Dialect, statement string) (bool, error) {
	match := addColumn.FindStringSubmatch(statement)
	if match == nil {
		return false, nil
	}
	table, err := d.Describe(ctx, q, match[1])
	_, there := table.Columns[match[2]]
	return there, err
}

// Run executes statements in order.
func Run(ctx context.Context, tx dbconn.Execer, statements []string) error {
	for _, statement := range statements {
		if _, err := tx.Exec(ctx, statement); err != nil {
			firstLine, _, _ := strings.Cut(statement, "\n")
			return fmt.Errorf("%s: %w", strings.TrimSuffix(firstLine, " ("), err)
		}
	}
	return nil
}

// Locked runs f in a transaction, while no other process changes the schema.
func Locked(ctx context.Context, pool dbconn.Pool, d dialect.Dialect, f func(dbconn.Querier) error) (err error) {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			conn.Discard() // which also frees the lock
		} else {
			conn.Release()
		}
	}()
	tx, err := conn.Begin(ctx, sql.LevelReadCommitted)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if err := d.LockSchema(ctx, tx); err != nil {
		return err
	}
	if err := f(tx); err != nil {
		return err
	}
	if err := tx.Commit(ctx); err != nil {
		return err
	}
	return d.UnlockSchema(ctx, conn)
}

func retryConflicts(ctx context.Context, d dialect.Dialect, f func() error) error {
	const tries = 50
	for try := 1; ; try++ {
		err := f()
		if err == nil || try == tries || d.Classify(err) != dialect.Conflict ||
			!backoff.Sleep(ctx, backoff.Delay(try, 5*time.Millisecond, time.Second)) {
			return err
		}
	}
}
