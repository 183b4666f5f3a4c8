package main

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
)

const textbookRecords = "textbook_record"

// textbook is the hand-written guard: BEGIN, INSERT the record, the work, COMMIT.
func (db *database) textbook(do work) deliver { return db.byHand(true, do) }

// unguarded is a transaction per message, with no record.
func (db *database) unguarded(do work) deliver { return db.byHand(false, do) }

// byHand has no router and no timeout, and a context that the driver need not watch.
func (db *database) byHand(record bool, do work) deliver {
	return func(_ context.Context, msg *message.Message) error {
		ctx := context.Background()
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if record {
			res, err := tx.ExecContext(ctx, db.insertRecord, msg.Metadata[oncemill.MetadataBizType], msg.Metadata[oncemill.MetadataBizID])
			if err != nil {
				return err
			}
			if n, err := res.RowsAffected(); err != nil || n == 0 {
				return err
			}
		}
		o, err := parseOrder(msg.Payload)
		if err != nil {
			return err
		}
		if err := do(ctx, tx, o); err != nil {
			return err
		}
		return tx.Commit()
	}
}
