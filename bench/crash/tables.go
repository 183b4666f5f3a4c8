//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
)

// names is the prefix of one run's tables, topics and groups, so that runs can
// share their servers.
type names string

func newNames() names { return names("crash_" + strings.ToLower(rand.Text()[:6]) + "_") }

func (n names) orders() string        { return string(n) + "orders" }
func (n names) progress() string      { return string(n) + "progress" }
func (n names) outbox() string        { return string(n) + "outbox_message" }
func (n names) deadLetters() string   { return string(n) + "dead_letter" }
func (n names) waiting() string       { return string(n) + "waiting_message" }
func (n names) sent() string          { return string(n) + "outbox_sent" }
func (n names) routes() string        { return string(n) + "outbox_route" }
func (n names) doomed() string        { return string(n) + "doomed" }
func (n names) ledger(s stage) string { return string(n) + string(s) }
func (n names) topic(s stage) string  { return string(n) + string(s) }
func (n names) group(s stage) string  { return string(n) + string(s[:1]) }

// createTables makes the business's tables. A ledger's seq rises with each row.
func createTables(ctx context.Context, db *sql.DB, kind string, n names) error {
	seq := map[string]string{
		"postgres": "bigint GENERATED ALWAYS AS IDENTITY",
		"mysql":    "BIGINT AUTO_INCREMENT PRIMARY KEY",
		"sqlite":   "INTEGER PRIMARY KEY",
	}[kind]
	statements := []string{
		"CREATE TABLE " + n.orders() + " (id BIGINT PRIMARY KEY, account BIGINT NOT NULL, ships SMALLINT NOT NULL)",
		"CREATE TABLE " + n.progress() + ` (producer INT, stream CHAR(1), next_block BIGINT NOT NULL, submitted BIGINT NOT NULL,
			repeats BIGINT NOT NULL, PRIMARY KEY (producer, stream))`,
		"CREATE TABLE " + n.doomed() + " (order_id BIGINT PRIMARY KEY, stage VARCHAR(16) NOT NULL, reason VARCHAR(16) NOT NULL)",
	}
	for _, s := range stages {
		statements = append(statements, "CREATE TABLE "+n.ledger(s)+" (seq "+seq+", order_id BIGINT NOT NULL)")
	}
	var rows []string
	for producer := range producers {
		for _, s := range streams {
			rows = append(rows, fmt.Sprintf("(%d, '%s', 0, 0, 0)", producer, s))
		}
	}
	for _, statement := range append(statements, "INSERT INTO "+n.progress()+" VALUES "+strings.Join(rows, ",")) {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("create the tables: %w", err)
		}
	}
	return nil
}

// notePlantings tells the audit which orders must become dead letters.
func notePlantings(ctx context.Context, db *sql.DB, n names, plantings map[int]planting) error {
	var rows []string
	for id, p := range plantings {
		if reason := p.defect.letterReason(); reason != "" {
			rows = append(rows, fmt.Sprintf("(%d,'%s','%s')", id, p.stage, reason))
		}
	}
	if len(rows) == 0 {
		return nil
	}
	_, err := db.ExecContext(ctx, "INSERT INTO "+n.doomed()+" VALUES "+strings.Join(rows, ","))
	return err
}

func (n names) insertOrders(p plan, ids []int) string {
	rows := make([]string, len(ids))
	for i, id := range ids {
		ships := 0
		if p.ships(id) {
			ships = 1
		}
		rows[i] = fmt.Sprintf("(%d,%d,%d)", id, p.account(id), ships)
	}
	return "INSERT INTO " + n.orders() + " VALUES " + strings.Join(rows, ",")
}

func (n names) insertEffects(s stage, ids []int) string {
	rows := make([]string, len(ids))
	for i, id := range ids {
		rows[i] = strconv.Itoa(id)
	}
	return "INSERT INTO " + n.ledger(s) + " (order_id) VALUES (" + strings.Join(rows, "),(") + ")"
}

// dropTables drops every table with the run's prefix, the library's too.
func dropTables(ctx context.Context, db *sql.DB, kind string, n names) error {
	rows, err := db.QueryContext(ctx, map[string]string{
		"postgres": "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
		"mysql":    "SHOW TABLES",
		"sqlite":   "SELECT name FROM sqlite_schema WHERE type = 'table'",
	}[kind])
	if err != nil {
		return err
	}
	defer rows.Close()
	var tables []string
	for rows.Next() {
		var table string
		if err := rows.Scan(&table); err != nil {
			return err
		}
		if strings.HasPrefix(table, string(n)) {
			tables = append(tables, table)
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	for _, table := range tables {
		if _, err := db.ExecContext(ctx, "DROP TABLE "+table); err != nil {
			return err
		}
	}
	return nil
}
