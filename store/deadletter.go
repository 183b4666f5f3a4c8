package store

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/deadletter"
	"github.com/oncemill/oncemill/internal/engine"
)

// ErrNotFound means that no dead letter or parked outbox row has the given id.
var ErrNotFound = engine.ErrNotFound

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
	ParkedAt time.Time
	// Replaying is set from a dead letter's replay until it is applied or parked again.
	Replaying bool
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

// DeadLetters lists the messages that consumers gave up on.
func (s *Store) DeadLetters(ctx context.Context, f Filter) ([]Parked, error) {
	rows, err := deadletter.Of(s.core()).List(ctx, engine.Filter(f))
	if err != nil {
		return nil, err
	}
	list := make([]Parked, len(rows))
	for i, row := range rows {
		list[i] = Parked(row)
	}
	return list, nil
}

// Replay sends a dead letter to its topic again through the outbox, so a relay
// must be running. The consumer that parked it applies it once, however often
// it is replayed, and then removes it. Other guarded consumers skip it.
func (s *Store) Replay(ctx context.Context, id int64) error {
	return deadletter.Of(s.core()).Replay(ctx, id)
}

// Discard removes a dead letter without applying it.
func (s *Store) Discard(ctx context.Context, id int64) error {
	return deadletter.Of(s.core()).Discard(ctx, id)
}
