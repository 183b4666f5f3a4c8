package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/oncemill/oncemill"
)

// audit is what plain SQL finds in the database, over all runs so far.
type audit struct {
	orders, ledgerRows, lost, doubled, unknown int
	wrongStock, pending, parked                int
}

func (s *shop) audit(ctx context.Context) (a audit, err error) {
	err = s.db.QueryRowContext(ctx, `
		SELECT count(CASE WHEN submitted > 0 THEN 1 END), COALESCE(sum(applied), 0),
		       count(CASE WHEN applied = 0 THEN 1 END), count(CASE WHEN applied > 1 THEN 1 END),
		       count(CASE WHEN submitted = 0 THEN 1 END)
		FROM (SELECT sum(s) AS submitted, sum(a) AS applied
		      FROM (SELECT biz_id, 1 AS s, 0 AS a FROM order_submission
		            UNION ALL SELECT biz_id, 0, 1 FROM stock_ledger) AS entries
		      GROUP BY biz_id) AS per_order`).Scan(&a.orders, &a.ledgerRows, &a.lost, &a.doubled, &a.unknown)
	if err != nil {
		return a, err
	}
	err = s.db.QueryRowContext(ctx, fmt.Sprintf(`
		SELECT (SELECT count(*) FROM (
		           SELECT sku FROM (SELECT sku, qty FROM stock UNION ALL SELECT sku, qty FROM stock_ledger) AS amounts
		           GROUP BY sku HAVING sum(qty) <> %d) AS wrong),
		       (SELECT count(*) FROM dead_letter)`, openingStock)).Scan(&a.wrongStock, &a.parked)
	if err != nil {
		return a, err
	}
	stats, err := s.outbox.Stats(ctx)
	a.pending, a.parked = int(stats.Pending), a.parked+int(stats.Parked)
	return a, err
}

func (a audit) report(out io.Writer, submitted int, c *counts, took time.Duration) error {
	var text strings.Builder
	line := func(label string, n int) { fmt.Fprintf(&text, "  %-34s %9d\n", label, n) }
	fmt.Fprintf(&text, "This run, in %s\n", took.Round(10*time.Millisecond))
	line("submissions", submitted)
	line("applied", c.of(oncemill.EventApplied))
	line("duplicates skipped", c.of(oncemill.EventDuplicate))
	line("repeats with other content kept", c.of(oncemill.EventMismatch))
	line("failures rolled back and retried", c.of(oncemill.EventRetried))
	text.WriteString("In the database\n")
	line("distinct orders", a.orders)
	line("ledger rows", a.ledgerRows)
	line("lost", a.lost)
	line("doubled", a.doubled)
	line("submitted to another database", a.unknown)
	line("parked", a.parked)
	line("products with wrong stock", a.wrongStock)

	var verdict error
	if a.lost+a.doubled+a.wrongStock > 0 {
		verdict = fmt.Errorf("the audit failed: %d lost, %d doubled, %d products with wrong stock", a.lost, a.doubled, a.wrongStock)
	} else {
		text.WriteString("Stock is exact: every order was applied once.\n")
	}
	_, err := io.WriteString(out, text.String())
	return errors.Join(verdict, err)
}
