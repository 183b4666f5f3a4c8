package consumers

// Reconciling calls a message missing if its consumer has no trace of the key that the
// producer gave. This file tells the registry when that would be wrong.

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/tables"
)

func (m *Member) keying() tables.Keying {
	if m.rekeyed.Load() {
		return tables.KeyedByMiddleware
	}
	return m.registry.cfg.Keying
}

// KeysAsSent reports whether the handler's keys are the producer's, for all that is known.
func (m *Member) KeysAsSent() bool { return m.keying() == tables.KeyedAsSent }

// NoteRekeyed must succeed before a message is tried under a key that middleware has changed.
// Its error wraps [oncemill.ErrUnavailable].
func (m *Member) NoteRekeyed(ctx context.Context) error {
	err := m.registry.table.SetKeying(ctx, m.Name, tables.KeyedByMiddleware)
	if err == nil {
		m.rekeyed.Store(true)
	}
	return backoff.Unavailable(err)
}

// beganAt returns the [tables.Consumer.BeganAt] for a handler that starts, or zero to leave it.
// before is the name's row, which is zero if it has none.
func (m *Member) beganAt(ctx context.Context, before, me tables.Consumer) (time.Time, error) {
	var ago time.Duration
	switch {
	case before.Keying != tables.KeyedAsSent && me.Keying == tables.KeyedAsSent:
		// What it has applied so far is under other keys.
	case !m.SkipsBefore.IsZero() && (before.Topic != me.Topic || before.Group != me.Group):
		ago = time.Since(m.SkipsBefore) // only a new group skips
	case before.MarksLast != 0 && (me.MarksLast == 0 || me.MarksLast > before.MarksLast):
		ago = before.MarksLast // older marks have expired under the shorter retention
	default:
		return time.Time{}, nil
	}
	now, err := m.registry.engine.Now(ctx)
	return now.Add(-ago), err
}
