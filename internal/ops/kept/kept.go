// Package kept holds the rules for kept messages, which are dead letters and parked
// outbox rows: how a message is parked, when it may be replayed, and how it goes.
// The guard, leases, the store, the command line and the console all use it.
package kept

import (
	"context"
	"errors"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// Messages is the kept messages of one store.
type Messages struct {
	engine  *engine.Engine
	letters *tables.DeadLetters
	outbox  *tables.Outbox
	waiting *tables.Waiting
	history *tables.History
	// counted is set only in the copy with which [Messages.DoAll] changes one message.
	counted *int64
}

// Of returns the kept messages of e.
func Of(e *engine.Engine) Messages {
	return Messages{e, e.Tables().DeadLetters, e.Tables().Outbox, e.Tables().Waiting, e.Tables().History, nil}
}

// Action is what a person does to a kept message.
type Action int

// The actions.
const (
	// Replay hands an outbox row to the relay, and a dead letter to its consumer. The
	// letter stays until it has been applied, so a replay that nobody receives loses nothing.
	Replay Action = iota + 1
	// ReplayAsNew replays a dead letter that a person has judged to be an operation
	// of its own: a mismatch, or one with a stand-in id.
	ReplayAsNew
	// Discard removes a message for good.
	Discard
	// RunNow makes a waiting message due.
	RunNow
	// ParkWaiting turns a waiting message into a dead letter.
	ParkWaiting
)

var errOutboxAsNew = errors.New("an outbox row cannot be replayed as new: use a plain replay")

// Do takes an action on one message, or returns [tables.ErrNotFound]. The transaction that
// makes the change also adds it to the history, under the name from [tables.WithActor].
func (m Messages) Do(ctx context.Context, action Action, ref tables.Ref) (err error) {
	switch {
	case ref.Source == tables.FromWaiting || action == RunNow || action == ParkWaiting:
		err = m.doWaiting(ctx, action, ref)
	case ref.Source == tables.FromOutbox:
		err = m.doOutbox(ctx, action, ref.ID)
	case action == Discard:
		err = m.discardLetter(ctx, ref.ID)
	default:
		err = m.replayLetter(ctx, ref.ID, action == ReplayAsNew)
	}
	if err == nil {
		m.history.LimitActions(ctx)
	}
	return err
}

// noteAction adds what a person does to k to the history.
func (m Messages) noteAction(ctx context.Context, tx *engine.Tx, kind tables.HistoryKind, k tables.Kept) error {
	return m.history.AddIn(ctx, tx, tables.HistoryEntry{Kind: kind, Key: k.Key, Topic: k.Topic, Detail: k.Ref.String()})
}

func (m Messages) doOutbox(ctx context.Context, action Action, id int64) error {
	kind, change := tables.HistoryReplayed, m.outbox.Retry
	if action == Discard {
		kind, change = tables.HistoryDiscarded, m.outbox.Discard
	} else if action != Replay {
		return errOutboxAsNew
	}
	row, err := m.outbox.Parked.Get(ctx, id, tables.WithPayload(0))
	if err != nil {
		return err
	}
	metadata, _ := wire.DecodeMetadata(row.Content.Metadata) // unreadable metadata may be why the row was parked
	row.Key.ExecuteTime, _ = wire.ExecuteTime(metadata)
	return m.engine.Maintain(ctx, func(ctx context.Context, tx *engine.Tx) error {
		if err := m.checkUnchanged(ctx, tx, row.Ref); err != nil {
			return err
		}
		if err := change(ctx, tx, id); err != nil {
			return err
		}
		return m.noteAction(ctx, tx, kind, row)
	})
}

// discardLetter waits for a replay that is being applied, and then reports the letter as not found.
func (m Messages) discardLetter(ctx context.Context, id int64) error {
	letter, err := m.letters.Kept.Get(ctx, id, tables.WithPayload(0))
	if err != nil {
		return err
	}
	err = m.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		if err := m.checkUnchanged(ctx, tx, letter.Ref); err != nil {
			return err
		}
		if err := m.letters.Remove(ctx, tx, letter.LetterKey); err != nil {
			return err
		}
		if err := m.waiting.RemoveOfLetter(ctx, tx, letter); err != nil {
			return err
		}
		return m.noteAction(ctx, tx, tables.HistoryDiscarded, letter)
	})
	if err == nil {
		_, _ = m.waiting.Advance(ctx, letter.Key.Consumer, LetterRow(letter).KeyHash) // or else the consumer's poller will
	}
	return err
}
