package store

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// ErrNotFound means that no dead letter or parked outbox row has the given id.
var ErrNotFound = tables.ErrNotFound

// Parked is a message that waits for a person: a consumer's dead letter, or an
// outbox row that the broker refused.
type Parked struct {
	ID int64
	// Key is the operation. An outbox row has no consumer. A dead letter without
	// a usable key has a stand-in id that begins with "unidentified-".
	Key     oncemill.Key
	Topic   string
	Message *message.Message
	// Error is the last failure, up to 8 KiB of it.
	Error    string
	Attempts int
	// ParkedAt is when the message was parked, or when its last replay failed.
	ParkedAt time.Time
	// Replaying is set from a dead letter's replay until it is applied or parked again.
	Replaying bool
	// Reason says why a dead letter was kept: "failed", "mismatch", "no-key",
	// "leaked" or "committed-early". It is empty for an outbox row.
	Reason string
}

// Filter selects a page of parked messages, in the order of their ids. Empty
// fields match everything.
type Filter struct {
	BizID    string
	Consumer string
	Topic    string
	// AfterID is the last id of the page before.
	AfterID int64
	// Limit is the size of the page, up to 1,000. The default is 100.
	Limit int
}

// DeadLetters lists the messages that consumers gave up on. One that was erased has
// no payload, and cannot be replayed.
func (s *Store) DeadLetters(ctx context.Context, f Filter) ([]Parked, error) {
	limit, err := tables.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	filter := tables.Filter{BizID: f.BizID, Consumer: f.Consumer, Topic: f.Topic, After: letterRef(f.AfterID)}
	letters, err := s.core().Tables().DeadLetters.Kept.List(ctx, filter, tables.Whole, limit)
	if err != nil {
		return nil, err
	}
	list := make([]Parked, len(letters))
	for i, k := range letters {
		msg, err := kept.MessageOf(k)
		if err != nil && !errors.Is(err, wire.ErrErased) {
			return nil, err
		}
		list[i] = Parked{
			ID: k.Ref.ID, Key: k.Key, Topic: k.Topic, Message: msg, Error: k.Error,
			Attempts: k.Attempts, ParkedAt: k.ParkedAt, Replaying: k.Replaying, Reason: k.Reason,
		}
	}
	return list, nil
}

// Replay makes a dead letter due. The consumer that parked it takes it from the table,
// oldest first within an ordering key. It applies the message once, however often it is
// replayed, and then removes the letter.
//
// A consumer that cannot take it from there, such as one under Guard.Middleware, is
// sent it through the outbox, so a relay must be running. Other guarded consumers skip it.
//
// A letter with a stand-in id is refused, with an error that says what its replay
// risks. [Store.ReplayAsNew] accepts that risk.
func (s *Store) Replay(ctx context.Context, id int64) error {
	return kept.Of(s.core()).Do(ctx, kept.Replay, letterRef(id))
}

// ReplayAsNew is [Store.Replay] for a letter that you have judged to be an operation
// of its own: a mismatch, or a letter with a stand-in id. It refuses any other.
//
// A mismatch is applied under its own bizId, with a suffix on the bizType that
// only its repeats share. A letter with a stand-in id is applied under the key
// that the guard's extractor finds now, or else under the stand-in.
func (s *Store) ReplayAsNew(ctx context.Context, id int64) error {
	return kept.Of(s.core()).Do(ctx, kept.ReplayAsNew, letterRef(id))
}

// Discard removes a dead letter without applying it. A replay of it that is still
// on its way is skipped. If the replay has been applied, the error is [ErrNotFound].
func (s *Store) Discard(ctx context.Context, id int64) error {
	return kept.Of(s.core()).Do(ctx, kept.Discard, letterRef(id))
}

func letterRef(id int64) tables.Ref { return tables.Ref{Source: tables.FromConsumer, ID: id} }
