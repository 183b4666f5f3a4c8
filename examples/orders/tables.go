package main

import (
	"context"
	"fmt"

	"github.com/oncemill/oncemill/internal/ops/dburl"
)

// openingStock is what the shop has of a product when it first hears of it.
const openingStock = 1_000_000

type statements struct {
	tables                  []string
	submit, lower, addEntry string
}

func statementsFor(kind string) statements {
	text, options := "VARCHAR(255)", ""
	upsert := "ON CONFLICT (sku) DO UPDATE SET qty = stock.qty - ?"
	if kind == "mysql" {
		// This collation keeps "tea", "Tea" and "tea " apart.
		options = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_bin"
		upsert = "ON DUPLICATE KEY UPDATE qty = qty - ?"
	}
	// Neither of these has a unique index, so that a doubled order shows.
	entry := fmt.Sprintf("(biz_id %[1]s NOT NULL, sku %[1]s NOT NULL, qty BIGINT NOT NULL)%s", text, options)
	return statements{
		tables: []string{
			"CREATE TABLE IF NOT EXISTS order_submission " + entry,
			"CREATE TABLE IF NOT EXISTS stock_ledger " + entry,
			"CREATE TABLE IF NOT EXISTS stock (sku " + text + " NOT NULL PRIMARY KEY, qty BIGINT NOT NULL)" + options,
		},
		submit:   dburl.Rebind(kind, "INSERT INTO order_submission (biz_id, sku, qty) VALUES (?, ?, ?)"),
		addEntry: dburl.Rebind(kind, "INSERT INTO stock_ledger (biz_id, sku, qty) VALUES (?, ?, ?)"),
		lower:    dburl.Rebind(kind, "INSERT INTO stock (sku, qty) VALUES (?, ?) "+upsert),
	}
}

func (s *shop) createTables(ctx context.Context) error {
	for _, create := range s.sql.tables {
		if _, err := s.db.ExecContext(ctx, create); err == nil {
			continue
		}
		// PostgreSQL fails one of two processes that create a table at once.
		if _, err := s.db.ExecContext(ctx, create); err != nil {
			return fmt.Errorf("create the shop's tables: %w", err)
		}
	}
	return nil
}
