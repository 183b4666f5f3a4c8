package store

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// Waiting is a message that waits in the database for another try, or behind an
// earlier message of its ordering key. Its ID is not that of a dead letter.
type Waiting struct {
	ID    int64
	Key   oncemill.Key
	Topic string
	// Message is nil if LetterID is set.
	Message *message.Message
	// State is "retrying", "ready", "behind", "too-early", "running", "replay" or "holding".
	State string
	// Error is the last failure, up to 8 KiB of it. It is empty if the message has not run.
	Error    string
	Attempts int
	Since    time.Time
	// NextTry is zero in the states "behind", "running" and "holding".
	NextTry time.Time
	// LetterID is set if this is the replay of that dead letter, or holds its key.
	LetterID int64
}

// Waiting lists the waiting messages.
func (s *Store) Waiting(ctx context.Context, f Filter) ([]Waiting, error) {
	limit, err := tables.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	filter := tables.Filter{BizID: f.BizID, Consumer: f.Consumer, Topic: f.Topic, After: waitingRef(f.AfterID)}
	rows, err := s.core().Tables().WaitingReport.Kept.List(ctx, filter, tables.Whole, limit)
	if err != nil {
		return nil, err
	}
	list := make([]Waiting, len(rows))
	for i, k := range rows {
		list[i] = Waiting{
			ID: k.Ref.ID, Key: k.Key, Topic: k.Topic, State: string(k.Wait.State), Error: k.Error,
			Attempts: k.Attempts, Since: k.ParkedAt, NextTry: k.Wait.NextTry, LetterID: k.Wait.Letter.ID,
		}
		if list[i].LetterID == 0 {
			if list[i].Message, _, err = kept.Rebuild(k.Content); err != nil {
				return nil, fmt.Errorf("waiting message %d: %w", k.Ref.ID, err)
			}
		}
	}
	return list, nil
}

// RunNow makes a waiting message due, so that its consumer tries it within about a
// second. It refuses one that is running, and one that is behind another of its
// ordering key, which the error names. If the message has gone, the error is [ErrNotFound].
func (s *Store) RunNow(ctx context.Context, id int64) error {
	return kept.Of(s.core()).Do(ctx, kept.RunNow, waitingRef(id))
}

// Park turns a waiting message into a dead letter, and lets the later messages of its
// ordering key run. If the message is being applied, Park waits for that, and then
// returns [ErrNotFound]. Given the replay of a letter, it ends that replay.
func (s *Store) Park(ctx context.Context, id int64) error {
	return kept.Of(s.core()).Do(ctx, kept.ParkWaiting, waitingRef(id))
}

func waitingRef(id int64) tables.Ref { return tables.Ref{Source: tables.FromWaiting, ID: id} }
