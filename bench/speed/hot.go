package main

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/oncemill/oncemill/middleware"
)

// runHot has every message update one of a few rows, where groups deadlock and single messages only queue.
func runHot(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.backend)
	if err != nil {
		return err
	}
	if err := db.makeStock(ctx); err != nil {
		return err
	}
	st, err := db.store(ctx, "", nil)
	if err != nil {
		return err
	}
	toGroup, err := j.guarded(ctx, st, middleware.Config{GroupSize: j.groupSize}, db.sell)
	if err != nil {
		return err
	}
	return j.compare(ctx, comparison{
		"hot",
		load{db: db, inFlight: j.window, to: toGroup, emptied: []string{ourRecords}, check: db.settleStock}.side("group commit"),
		load{db: db, inFlight: workers, to: db.textbook(db.sell), emptied: []string{textbookRecords}, check: db.settleStock}.side("textbook"),
	})
}

func (db *database) makeStock(ctx context.Context) error {
	if err := db.exec(ctx, "CREATE TABLE stock (sku INT PRIMARY KEY, sold BIGINT NOT NULL)"); err != nil {
		return err
	}
	return db.restock(ctx)
}

// restock also clears away the dead row versions that one side would leave to the other.
func (db *database) restock(ctx context.Context) error {
	insert := "INSERT INTO stock (sku, sold) VALUES (0, 0)"
	for sku := 1; sku < skus; sku++ {
		insert += fmt.Sprintf(", (%d, 0)", sku)
	}
	return db.exec(ctx, "TRUNCATE TABLE stock", insert)
}

// sell takes the hot row last, so that the textbook holds its lock as briefly as it can.
func (db *database) sell(ctx context.Context, tx *sql.Tx, o order) error {
	if err := db.addEntry(ctx, tx, o); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, db.addSold, o.Qty, o.SKU)
	return err
}

// settleStock checks the stock against the ledger, and resets it.
func (db *database) settleStock(ctx context.Context) error {
	var wrong int
	err := db.QueryRowContext(ctx, `
		SELECT count(*) FROM stock LEFT JOIN (SELECT sku, sum(qty) AS qty FROM ledger GROUP BY sku) l ON l.sku = stock.sku
		WHERE sold <> COALESCE(l.qty, 0)`).Scan(&wrong)
	if err != nil {
		return err
	}
	if wrong > 0 {
		return fmt.Errorf("%w: %d rows of stock disagree with it", errLedger, wrong)
	}
	return db.restock(ctx)
}
