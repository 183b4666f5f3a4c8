package tables

import (
	"context"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// waitingOperatorSQL is what a person does to a waiting row.
type waitingOperatorSQL struct {
	makeDue   unlockedUpdate
	endReplay string
}

func renderWaitingOperatorSQL(db *database.DB, render func(string) string) waitingOperatorSQL {
	return waitingOperatorSQL{
		// A row that is due already keeps its time, and so its place among the due rows.
		makeDue: renderUnlockedUpdate(db, render,
			`lease_token = 0, retry_at = {{millis now}}, due_at = CASE WHEN due_at < {{millis now}} THEN due_at ELSE {{millis now}} END`,
			`{{useIndex ""}} WHERE id = ? AND (lease_token = 0 OR due_at <= {{millis now}}) LIMIT 1`),
		endReplay: render(`UPDATE {{.DeadLetters}} SET replaying = 0 WHERE id = ?`),
	}
}

// MakeDue makes a row due now. It reports false if the row has gone, or is running.
func (t *Waiting) MakeDue(ctx context.Context, tx dbconn.Execer, id int64) (bool, error) {
	n, err := t.db.Exec(ctx, tx, t.operator.makeDue.sql, id)
	return n > 0, err
}

// EndReplay takes the mark of a replay off the letter that a row stands for.
func (t *Waiting) EndReplay(ctx context.Context, tx dbconn.Execer, w WaitingRow) error {
	_, err := t.db.Exec(ctx, tx, t.operator.endReplay, w.LetterID)
	return err
}

// AddFromWaiting stores a waiting row of any size as a letter. A statement that failed
// for its size would end tx, so a large row goes in parts without that being tried.
func (t *DeadLetters) AddFromWaiting(ctx context.Context, tx dbconn.Execer, w WaitingRow, f Failure) error {
	if w.Content.Size() > PartBytes {
		return t.AddInParts(ctx, tx, w.LetterKey, w.Topic, w.Content, f)
	}
	return t.Add(ctx, tx, w.LetterKey, w.Topic, w.Content, f)
}
