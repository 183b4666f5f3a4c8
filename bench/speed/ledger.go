package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/store"
)

// work is what a message asks for. Both sides of a comparison use the same one.
type work func(ctx context.Context, tx *sql.Tx, o order) error

func (db *database) addEntry(ctx context.Context, tx *sql.Tx, o order) error {
	_, err := tx.ExecContext(ctx, db.insertEntry, o.ID, o.SKU, o.Qty)
	return err
}

// addEntries is the set-based form of addEntry, as a batch handler.
func (db *database) addEntries(ctx context.Context, msgs []*message.Message) error {
	tx, err := store.Tx(ctx)
	if err != nil {
		return err
	}
	ids, skus, qtys := make([]string, len(msgs)), make([]int32, len(msgs)), make([]int32, len(msgs))
	for i, msg := range msgs {
		o, err := parseOrder(msg.Payload)
		if err != nil {
			return err
		}
		ids[i], skus[i], qtys[i] = o.ID, int32(o.SKU), int32(o.Qty)
	}
	const insert = "INSERT INTO ledger (biz_id, sku, qty) "
	if db.kind == services.Postgres {
		_, err = tx.ExecContext(ctx, insert+"SELECT * FROM unnest($1::text[], $2::int[], $3::int[])", ids, skus, qtys)
		return err
	}
	args := make([]any, 0, 3*len(msgs))
	for i := range ids {
		args = append(args, ids[i], skus[i], qtys[i])
	}
	_, err = tx.ExecContext(ctx, insert+"VALUES "+dialect.List("(?,?,?)", len(msgs)), args...)
	return err
}

var errLedger = errors.New("the ledger is wrong")

// audit returns an error unless found has each of sent once, and nothing else.
func audit(sent, found []string) error {
	counts := make(map[string]int, len(sent))
	for _, id := range found {
		counts[id]++
	}
	lost, doubled := 0, 0
	for _, id := range sent {
		if counts[id] == 0 {
			lost++
		} else if counts[id] > 1 {
			doubled++
		}
		delete(counts, id)
	}
	if lost+doubled+len(counts) > 0 {
		return fmt.Errorf("%w: of %d orders, %d lost and %d doubled, and %d others appeared", errLedger, len(sent), lost, doubled, len(counts))
	}
	return nil
}

func (db *database) checkLedger(ctx context.Context, sent []string) error {
	rows, err := db.QueryContext(ctx, "SELECT biz_id FROM ledger")
	if err != nil {
		return err
	}
	defer rows.Close()
	found := make([]string, 0, len(sent))
	for rows.Next() {
		var id string
		if err := rows.Scan(&id); err != nil {
			return err
		}
		found = append(found, id)
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return audit(sent, found)
}

// settle checks the ledger, then empties it and the other tables for the next round.
func (db *database) settle(ctx context.Context, sent []string, others ...string) error {
	if err := db.checkLedger(ctx, sent); err != nil {
		return err
	}
	for _, table := range append([]string{"ledger"}, others...) {
		if err := db.exec(ctx, "TRUNCATE TABLE "+table); err != nil {
			return err
		}
	}
	return nil
}
