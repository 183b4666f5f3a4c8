package seed

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// Waiting adds a waiting row. Its ordering key is the one in m's metadata, if any. A large one is stored in parts.
func (s Store) Waiting(m Message, retry tables.Retry) tables.Ref {
	s.t.Helper()
	msg := message.NewMessage("m-"+m.BizID, []byte(m.Payload))
	msg.Metadata = m.Metadata
	retry.Error = m.Error
	row := tables.WaitingRow{
		LetterKey: m.letterKey(), Key: m.key(), KeyHash: kept.KeyHash(m.Metadata[oncemill.MetadataKey], m.letterKey()),
		Topic: m.Topic, Content: kept.ContentOf(msg, nil), Retry: retry,
	}
	if row.Content.Size() > tables.PartBytes {
		require.NoError(s.t, s.Engine.InTx(s.t.Context(), func(ctx context.Context, tx *engine.Tx) error {
			return s.Engine.Tables().Waiting.AddInParts(ctx, tx, row)
		}))
	} else {
		require.NoError(s.t, s.Engine.Tables().Waiting.Add(s.t.Context(), row))
	}
	return s.lastWaiting()
}

// Holding adds the row that holds a letter's key.
func (s Store) Holding(letter tables.Ref) tables.Ref {
	s.t.Helper()
	row := kept.LetterRow(s.letter(letter))
	row.Retry.Pause = time.Hour
	require.NoError(s.t, s.Engine.Tables().Waiting.Add(s.t.Context(), row))
	return s.lastWaiting()
}

// Replaying adds the row of a letter's replay.
func (s Store) Replaying(letter tables.Ref) tables.Ref {
	s.t.Helper()
	row := kept.LetterRow(s.letter(letter))
	require.NoError(s.t, s.Engine.InTx(s.t.Context(), func(ctx context.Context, tx *engine.Tx) error {
		if _, err := s.Engine.Tables().DeadLetters.MarkReplaying(ctx, tx, letter.ID); err != nil {
			return err
		}
		return s.Engine.Tables().Waiting.PutReplay(ctx, tx, row)
	}))
	return s.lastWaiting()
}

// Running leases the one due row of a consumer for an hour.
func (s Store) Running(consumer string) {
	s.t.Helper()
	_, ids, err := s.Engine.Tables().Waiting.Lease(s.t.Context(), consumer, 2, time.Hour)
	require.NoError(s.t, err)
	require.Len(s.t, ids, 1)
}

// Leased leases a key for ttl, which is negative for a lease that has run out.
func (s Store) Leased(m Message, ttl time.Duration) tables.LeaseTerms {
	s.t.Helper()
	terms := tables.LeaseTerms{EntryKey: m.letterKey(), Holder: 1, TTL: ttl, Retention: 24 * time.Hour}
	require.NoError(s.t, s.Engine.Tables().Leases.Add(s.t.Context(), m.key(), terms))
	return terms
}

// LeaseDone adds a lease whose handler has finished.
func (s Store) LeaseDone(m Message) {
	s.t.Helper()
	s.db.MustExec("UPDATE "+s.Layout.Leases()+" SET done = 1 WHERE entry_key = ?", s.Leased(m, time.Hour).EntryKey)
}

// Consumer adds a consumer that has just stopped, and takes its waiting rows from its start.
func (s Store) Consumer(name string, state tables.ConsumerState) {
	s.t.Helper()
	require.NoError(s.t, s.Engine.Tables().Consumers.Add(s.t.Context(), tables.Consumer{Name: name, Handler: name, Intake: tables.IntakeFromStart}))
	s.db.MustExec("UPDATE "+s.Layout.Consumers()+" SET state = ?, alive_until = 0 WHERE name = ?", []byte(state), []byte(name))
}

func (m Message) key() oncemill.Key {
	return oncemill.Key{Consumer: m.Consumer, BizType: "order", BizID: m.BizID}
}

func (m Message) letterKey() []byte {
	key := sha256.Sum256(fmt.Appendf(nil, "%q%q", m.Consumer, m.BizID))
	return key[:]
}

func (s Store) letter(ref tables.Ref) tables.Kept {
	letter, err := s.Engine.Tables().DeadLetters.Kept.Get(s.t.Context(), ref.ID, tables.Whole)
	require.NoError(s.t, err)
	return letter
}

func (s Store) lastWaiting() tables.Ref {
	return tables.Ref{Source: tables.FromWaiting, ID: s.lastID(s.Layout.Waiting())}
}
