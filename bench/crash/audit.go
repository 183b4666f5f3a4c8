//go:build linux

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// findings are the violations, added up over both ledgers.
type findings struct {
	// Lost counts the effects that a committed order should have had, and has not.
	Lost int64 `json:"lost"`
	// Doubled counts each order's effects beyond the first.
	Doubled int64 `json:"doubled"`
	// Phantom counts the effects that no committed order asked for.
	Phantom int64 `json:"phantom"`
	// Reordered counts the orders applied right after a later one of their account.
	Reordered int64 `json:"reordered"`
	// Stuck counts the rows left in the outbox, parked or not, and the dead letters that were not planted.
	Stuck int64 `json:"stuck"`
	// LeftWaiting counts the rows left in the waiting table.
	LeftWaiting int64 `json:"left_waiting"`
	// Unparked counts the orders that should be dead letters, and have none with the right reason.
	Unparked int64 `json:"unparked"`
	// Strayed counts the messages that went to the old broker after a move.
	Strayed int64 `json:"strayed"`
}

// auditLedger takes a condition on the orders that are due an effect. Orders
// that were not applied, or not wanted, are ranked apart from their account's.
const auditLedger = `
	WITH facts AS (
		SELECT id, account, 1 AS wanted, 0 AS applied, NULL AS seq FROM %[1]s WHERE %[3]s
		UNION ALL
		SELECT order_id, NULL, 0, 1, seq FROM %[2]s
	), per_order AS (
		SELECT id, MAX(account) AS account, SUM(wanted) AS wanted, SUM(applied) AS applied, MIN(seq) AS seq
		FROM facts GROUP BY id
	), ranked AS (
		SELECT id, wanted, applied, LAG(id) OVER (PARTITION BY account, SIGN(applied) ORDER BY seq) AS previous
		FROM per_order
	)
	SELECT
		COUNT(CASE WHEN applied = 0 THEN 1 END),
		COALESCE(SUM(CASE WHEN wanted = 1 AND applied > 1 THEN applied - 1 END), 0),
		COALESCE(SUM(CASE WHEN wanted = 0 THEN applied END), 0),
		COUNT(CASE WHEN wanted = 1 AND applied > 0 AND previous > id THEN 1 END)
	FROM ranked`

// audit reads only the database, and calls nothing in the library.
func audit(ctx context.Context, db *sql.DB, n names, ordered bool) (findings, error) {
	var total findings
	spared := "NOT EXISTS (SELECT 1 FROM " + n.doomed() + " d WHERE d.order_id = id"
	for s, due := range map[stage]string{payments: spared + " AND d.stage = 'payments')", shipments: "ships = 1 AND " + spared + ")"} {
		var f findings
		query := fmt.Sprintf(auditLedger, n.orders(), n.ledger(s), due)
		if err := db.QueryRowContext(ctx, query).Scan(&f.Lost, &f.Doubled, &f.Phantom, &f.Reordered); err != nil {
			return total, fmt.Errorf("audit the %s: %w", s, err)
		}
		total.Lost += f.Lost
		total.Doubled += f.Doubled
		total.Phantom += f.Phantom
		if ordered {
			total.Reordered += f.Reordered
		}
	}
	var errs [3]error
	var unsent int64
	total.Stuck, total.Unparked, errs[0] = auditLetters(ctx, db, n)
	unsent, errs[1] = count(ctx, db, "SELECT COUNT(*) FROM "+n.outbox())
	total.Stuck += unsent
	total.LeftWaiting, errs[2] = count(ctx, db, "SELECT COUNT(*) FROM "+n.waiting())
	return total, errors.Join(errs[:]...)
}

// auditLetters compares the dead letters with the planted ones. It does so in
// Go, because each database has its own way to compare bytes with a number.
func auditLetters(ctx context.Context, db *sql.DB, n names) (extra, missing int64, err error) {
	type letter struct{ consumer, order, reason string }
	surplus := map[letter]int64{}
	add := func(query string, sign int64) error {
		rows, err := db.QueryContext(ctx, query)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var l letter
			if err := rows.Scan(&l.consumer, &l.order, &l.reason); err != nil {
				return err
			}
			surplus[l] += sign
		}
		return rows.Err()
	}
	err = errors.Join(add("SELECT consumer, payload, reason FROM "+n.deadLetters(), 1), add("SELECT stage, order_id, reason FROM "+n.doomed(), -1))
	for _, count := range surplus {
		extra += max(count, 0)
		missing += max(-count, 0)
	}
	return extra, missing, err
}

func count(ctx context.Context, db *sql.DB, query string) (n int64, err error) {
	err = db.QueryRowContext(ctx, query).Scan(&n)
	return n, err
}
