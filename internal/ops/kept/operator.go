package kept

import (
	"context"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// errOutOfTurn is in the error for a waiting message that a person cannot bring forward.
var errOutOfTurn = errors.New("oncemill: the message cannot run now")

var errRunning = fmt.Errorf("%w: it is running already", errOutOfTurn)

// doWaiting checks both the action and the ref, because each table counts its own ids.
func (m Messages) doWaiting(ctx context.Context, action Action, ref tables.Ref) error {
	switch {
	case ref.Source == tables.FromWaiting && action == RunNow:
		return m.runNow(ctx, ref.ID)
	case ref.Source == tables.FromWaiting && action == ParkWaiting:
		return m.parkWaiting(ctx, ref.ID)
	}
	return fmt.Errorf("oncemill: that cannot be done to %s", ref)
}

// runNow makes a waiting row due, unless that would break the order of its key.
func (m Messages) runNow(ctx context.Context, id int64) error {
	rows := m.engine.Tables().WaitingReport.Kept
	row, err := rows.Get(ctx, id, tables.Summary)
	if err != nil {
		return err
	}
	// A row that is behind nothing has just become the first of its key, and may run.
	switch w := row.Wait; {
	case w.State == tables.WaitRunning:
		return errRunning
	case w.State == tables.WaitHolding:
		return fmt.Errorf("%w: it only holds its key for the dead letter %s, so replay or discard that", errOutOfTurn, w.Letter)
	case w.Behind.Source == tables.FromConsumer:
		return fmt.Errorf("%w: its key is held by the dead letter %s (bizId %s), so replay or discard that",
			errOutOfTurn, w.Behind, display.Text(w.BehindBizID))
	case w.Behind.Source == tables.FromWaiting:
		return fmt.Errorf("%w: it is behind %s (bizId %s), so run or park that one", errOutOfTurn, w.Behind, display.Text(w.BehindBizID))
	}
	var changed bool
	err = m.engine.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) (err error) {
		if err := m.checkUnchanged(ctx, tx, row.Ref); err != nil {
			return err
		}
		if changed, err = m.waiting.MakeDue(ctx, tx, id); !changed {
			return err
		}
		return m.noteAction(ctx, tx, tables.HistoryRunNow, row)
	})
	if changed || err != nil {
		return err
	}
	// Its consumer has taken it since it was read, and may have applied it too.
	if _, err := rows.Get(ctx, id, tables.Summary); err != nil {
		return err
	}
	return errRunning
}

// parkWaiting turns a waiting row into a dead letter, and lets its key move on.
//
// The transaction that applies the message also begins by deleting the row, and skips
// the message if the row is gone. So of the two, exactly one takes effect.
func (m Messages) parkWaiting(ctx context.Context, id int64) error {
	row, err := m.waiting.Load(ctx, nil, id)
	if err != nil {
		return err
	}
	err = m.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		if err := m.waiting.Remove(ctx, tx, row); err != nil {
			return err
		}
		parked := tables.Kept{Ref: tables.Ref{Source: tables.FromWaiting, ID: id}, Key: row.Key, Topic: row.Topic}
		if err := m.noteAction(ctx, tx, tables.HistoryParkedByHand, parked); err != nil {
			return err
		}
		if row.LetterID != 0 {
			return m.waiting.EndReplay(ctx, tx, row)
		}
		return m.letters.AddFromWaiting(ctx, tx, row, parkedByHand(row))
	})
	if err == nil {
		_, _ = m.waiting.Advance(ctx, row.Key.Consumer, row.KeyHash) // or else the consumer's poller will
	}
	return err
}

func parkedByHand(row tables.WaitingRow) tables.Failure {
	f := tables.Failure{
		Key: row.Key, Reason: tables.ReasonFailed, Attempts: row.Retry.Attempts, Err: errors.New("parked by an operator before it had run"),
	}
	if row.Retry.Error != "" {
		f.Err = errors.New("parked by an operator after: " + row.Retry.Error)
	}
	if tables.IsStandIn(row.Key.BizID) {
		f.Reason = tables.ReasonNoKey
	}
	return f
}
