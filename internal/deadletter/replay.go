package deadletter

import (
	"context"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
)

// ResolveRepeat removes the letter, if any, whose replay turned out to be a repeat.
// A record that was committed early does not show that the work was done, so that
// letter stays, and the error is [engine.ErrStranded].
func (t Table) ResolveRepeat(ctx context.Context, letterKey []byte) error {
	ctx, cancel := context.WithTimeout(ctx, dbconn.StatementLimit)
	defer cancel()
	rows, err := t.read(ctx, t.engine.Pool(), "letter_key = ?", letterKey)
	switch {
	case err != nil || len(rows) == 0:
		return backoff.Unavailable(err)
	case rows[0].Reason == CommittedEarly:
		return engine.ErrStranded
	}
	return backoff.Unavailable(t.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		// If its attempts have changed, it has been parked again meanwhile.
		n, err := t.engine.Exec(ctx, tx, "DELETE FROM "+t.name+" WHERE id = ? AND attempts = ?", rows[0].ID, rows[0].Attempts)
		if err != nil || n == 0 {
			return err
		}
		return t.removeParts(ctx, tx, letterKey)
	}))
}
