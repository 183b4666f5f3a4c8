package deadletter

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/outboxdb"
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

// Replay puts a dead letter into the outbox. The letter stays until its
// consumer has applied it, so a replay that nobody receives loses nothing.
func (t Table) Replay(ctx context.Context, id int64) error {
	return t.replay(ctx, id, func(r row) (oncemill.Key, error) {
		if IsStandIn(r.Key.BizID) {
			return r.Key, errStandIn
		}
		return r.Key, nil
	})
}

// ReplayAsNew is [Table.Replay] for a letter that a person has judged to be an
// operation of its own: a mismatch, or one with a stand-in id.
func (t Table) ReplayAsNew(ctx context.Context, id int64) error {
	return t.replay(ctx, id, func(r row) (oncemill.Key, error) {
		switch {
		case IsStandIn(r.Key.BizID):
			return r.Key, nil
		case r.Reason == Mismatch:
			return ownKey(r), nil
		}
		return r.Key, errHasKey
	})
}

// ownKey gives a mismatch a key that only its own repeats share, so that it is
// applied once however often it is parked and replayed. The bizId stays, and a
// trace of it shows both operations.
func ownKey(r row) oncemill.Key {
	key, suffix := r.Key, "#"+hex.EncodeToString(wire.Sum(r.letterKey)[:12])
	base := strings.TrimSuffix(key.BizType, suffix)
	key.BizType = base[:min(len(base), oncemill.MaxBizTypeBytes-len(suffix))] + suffix
	return key
}

func (t Table) replay(ctx context.Context, id int64, keyOf func(row) (oncemill.Key, error)) error {
	return t.engine.InTx(ctx, func(ctx context.Context, tx *engine.Tx) error {
		if _, err := t.engine.Exec(ctx, tx, "UPDATE "+t.name+" SET replaying = 1 WHERE id = ?", id); err != nil {
			return err
		}
		rows, err := t.read(ctx, tx, "id = ?", id)
		if err := engine.Found(int64(len(rows)), err); err != nil {
			return err
		}
		r := rows[0]
		if r.Key, err = keyOf(r); err != nil {
			return err
		}
		if r.Topic == "" || len(r.Topic) > oncemill.MaxTopicBytes {
			return errNoTopic
		}
		if r.Reason == CommittedEarly {
			if recorded, err := t.engine.Recorded(ctx, tx, r.Key); err != nil {
				return err
			} else if recorded {
				return errCommittedEarly
			}
		}
		err = outboxdb.Of(t.engine).Insert(ctx, tx, []outboxdb.Row{t.outboxRow(r)})
		if err != nil && r.split {
			return fmt.Errorf("oncemill: the message has %d bytes, more than the database takes in one statement: "+
				"raise max_allowed_packet, or save the payload, publish it again under its id and discard the letter: %w", r.content.size(), err)
		}
		return err
	})
}

func (t Table) outboxRow(r row) outboxdb.Row {
	md := r.Message.Metadata
	md[wire.MetadataReplay] = wire.Replay{Store: t.engine.ID(), Key: r.Key, Topic: r.Topic, Letter: r.letterKey}.Encode()
	// Where the message's own value is too long for a column, the id stands in.
	orID := func(value string) string {
		if value == "" || len(value) > oncemill.MaxKeyBytes {
			return r.Key.BizID
		}
		return value
	}
	return outboxdb.Row{
		Topic: r.Topic, MessageID: orID(r.Message.UUID), BizID: r.Key.BizID, BizType: r.Key.BizType,
		Key: orID(wire.Header(md, oncemill.MetadataKey)), Metadata: wire.EncodeMetadata(md), Payload: r.Message.Payload,
	}
}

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
