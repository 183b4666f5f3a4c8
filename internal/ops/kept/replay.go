package kept

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// StandInRisk is what a person agrees to before a letter with no key is replayed.
const StandInRisk = "A message with no usable id is applied under a stand-in id, which none of its repeats share. " +
	"If it was parked twice, or its producer sends it again with an id, its effect happens twice."

var (
	errStandIn        = errors.New("oncemill: " + StandInRisk + " Check that, then confirm with Store.ReplayAsNew")
	errHasKey         = errors.New("oncemill: only a mismatch, or a letter with no usable id, can be replayed as new: use a plain replay")
	errNoTopic        = errors.New("oncemill: the dead letter has no usable topic to be replayed to")
	errCommittedEarly = errors.New("oncemill: a handler committed this message's record early, so its replay would be skipped: " +
		"finish its work by hand and discard it, or undo its effects and delete the record first")
)

// replayLetter makes a dead letter due in the waiting table, from which its own consumer
// takes it. If that consumer has no way back into its subscription, or has none until its
// next message, the letter goes through the outbox and the broker, addressed to it.
func (m Messages) replayLetter(ctx context.Context, id int64, asNew bool) error {
	return m.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		if err := m.checkUnchanged(ctx, tx, tables.Ref{Source: tables.FromConsumer, ID: id}); err != nil {
			return err
		}
		letter, err := m.letters.MarkReplaying(ctx, tx, id)
		if err != nil {
			return err
		}
		msg, err := MessageOf(letter)
		if err != nil {
			return err
		}
		kind := tables.HistoryReplayed
		if asNew && !tables.IsStandIn(letter.Key.BizID) {
			kind = tables.HistoryAppliedAsNew
		}
		if letter.Key, err = replayKey(letter, asNew); err != nil {
			return err
		}
		// The letter keeps its new key, so that a later plain replay does not undo the decision.
		if kind == tables.HistoryAppliedAsNew {
			if err := m.letters.SetBizType(ctx, tx, id, letter.Key.BizType); err != nil {
				return err
			}
		}
		if err := m.noteAction(ctx, tx, kind, letter); err != nil {
			return err
		}
		if letter.Reason == tables.ReasonCommittedEarly {
			recorded := false
			err := m.engine.Tables().Records.Find(ctx, tx, []tables.Record{{Key: letter.Key}}, func(*tables.StoredRecord) { recorded = true })
			if err != nil {
				return err
			}
			if recorded {
				return errCommittedEarly
			}
		}
		consumer, _, err := m.engine.Tables().Consumers.Find(ctx, tx, letter.Key.Consumer)
		if err != nil {
			return err
		}
		if consumer.TakesWaiting() {
			// A large message could be refused on its way, so its row waits for the consumer's next message.
			err := m.waiting.PutReplay(ctx, tx, LetterRow(letter))
			if err != nil || consumer.HasWayBackNow() || letter.Content.Size() > tables.PartBytes {
				return err
			}
		}
		return m.replayThroughOutbox(ctx, tx, letter, msg)
	})
}

func (m Messages) replayThroughOutbox(ctx context.Context, tx *engine.Tx, letter tables.Kept, msg *message.Message) error {
	if letter.Topic == "" || len(letter.Topic) > oncemill.MaxTopicBytes {
		return errNoTopic
	}
	err := m.outbox.Insert(ctx, tx, []tables.OutboxRow{m.outboxRow(letter, msg)})
	if err != nil && letter.InParts {
		return fmt.Errorf("oncemill: the message has %d bytes, more than the database takes in one statement: "+
			"start its consumer with Guard.Install, which replays from the table, or raise max_allowed_packet: %w", letter.Content.Size(), err)
	}
	return err
}

// replayKey returns the key under which a letter is replayed, or the reason for refusing.
func replayKey(letter tables.Kept, asNew bool) (oncemill.Key, error) {
	standIn := tables.IsStandIn(letter.Key.BizID)
	switch {
	case standIn && !asNew:
		return letter.Key, errStandIn
	case standIn || !asNew:
		return letter.Key, nil
	case letter.Reason == tables.ReasonMismatch:
		return ownKey(letter), nil
	}
	return letter.Key, errHasKey
}

// ownKey gives a mismatch a key that only its own repeats share, so that it is
// applied once however often it is parked and replayed. The bizId stays, and a
// trace of it shows both operations.
func ownKey(letter tables.Kept) oncemill.Key {
	// The first half of a letter key depends on the consumer name, which a merge changes.
	content := letter.LetterKey[len(letter.LetterKey)/2:]
	key, suffix := letter.Key, "#"+hex.EncodeToString(wire.Sum(content)[:12])
	base := strings.TrimSuffix(key.BizType, suffix)
	key.BizType = base[:min(len(base), oncemill.MaxBizTypeBytes-len(suffix))] + suffix
	return key
}

func (m Messages) outboxRow(letter tables.Kept, msg *message.Message) tables.OutboxRow {
	md := msg.Metadata
	md[wire.MetadataReplay] = wire.Replay{Store: m.engine.ID(), Key: letter.Key, Topic: letter.Topic, Letter: letter.LetterKey}.Encode()
	// Where the message's own value is too long for a column, the id stands in.
	orID := func(value string) string {
		if value == "" || len(value) > oncemill.MaxKeyBytes {
			return letter.Key.BizID
		}
		return value
	}
	return tables.OutboxRow{
		Topic: letter.Topic, MessageID: orID(msg.UUID), BizID: letter.Key.BizID, BizType: letter.Key.BizType,
		OrderingKey: orID(wire.Header(md, oncemill.MetadataKey)), Metadata: wire.EncodeMetadata(md), Payload: msg.Payload,
	}
}

// ResolveRepeat removes the letter, if any, whose replay turned out to be a repeat.
// A record that was committed early does not show that the work was done, so that
// letter stays, and committedEarly is true.
func (m Messages) ResolveRepeat(ctx context.Context, letterKey []byte) (committedEarly bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, dbconn.StatementLimit)
	defer cancel()
	letter, ok, err := m.letters.Find(ctx, letterKey)
	switch {
	case !ok:
		return false, backoff.Unavailable(err)
	case letter.Reason == tables.ReasonCommittedEarly:
		return true, nil
	}
	return false, backoff.Unavailable(m.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		return m.letters.RemoveUnchanged(ctx, tx, letter)
	}))
}
