package inspect

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
)

// Backlog is what waits, for the relay or for a person.
type Backlog struct {
	Pending          int64   `json:"outboxPending"`
	Delayed          int64   `json:"outboxDelayed"`
	Parked           int64   `json:"outboxParked"`
	OldestDueSeconds float64 `json:"outboxOldestDueSeconds"`
	DeadLetters      int64   `json:"deadLetters"`
}

// Lag is how long the oldest pending row has waited.
func (b Backlog) Lag() time.Duration { return rounded(b.OldestDueSeconds) }

func rounded(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	if d < time.Minute {
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Second)
}

// Backlog counts the outbox and the dead letters.
func (s Store) Backlog(ctx context.Context) (Backlog, error) {
	o, err := s.tables.Outbox.Stats(ctx)
	if err != nil {
		return Backlog{}, err
	}
	dead, err := s.tables.DeadLetters.Count(ctx)
	return Backlog{o.Pending, o.Delayed, o.Parked, o.OldestDue.Seconds(), dead}, err
}

// RecordsBetween counts the records made from one time up to another, by their index.
func (s Store) RecordsBetween(ctx context.Context, from, to time.Time) (int64, error) {
	return s.tables.Records.CountBetween(ctx, from, to)
}

// Stats is the size of everything.
type Stats struct {
	Shards int `json:"shards"`
	Backlog
	Records   int64           `json:"records"`
	Archived  int64           `json:"archived"`
	Consumers []ConsumerStats `json:"consumers"`
	Waiting   Waits           `json:"waiting"`
}

// ConsumerStats is one consumer's share.
type ConsumerStats struct {
	Name        display.Text `json:"name"`
	Records     int64        `json:"records"`
	DeadLetters int64        `json:"deadLetters"`
}

// Stats counts exactly, so it reads every record.
func (s Store) Stats(ctx context.Context) (Stats, error) {
	stats := Stats{Shards: s.tables.Records.Shards(), Consumers: []ConsumerStats{}}
	var err error
	if stats.Backlog, err = s.Backlog(ctx); err != nil {
		return stats, err
	}
	if stats.Waiting, err = s.Waits(ctx); err != nil {
		return stats, err
	}
	records, err := s.tables.Records.CountByConsumer(ctx)
	if err != nil {
		return stats, err
	}
	backlogs, err := s.tables.DeadLetters.Backlogs(ctx)
	if err != nil {
		return stats, err
	}
	consumers := map[string]ConsumerStats{}
	for name, n := range records {
		consumers[name] = ConsumerStats{Name: display.Text(name), Records: n}
		stats.Records += n
	}
	for _, b := range backlogs {
		consumers[b.Consumer] = ConsumerStats{Name: display.Text(b.Consumer), Records: records[b.Consumer], DeadLetters: b.Letters}
	}
	for _, name := range slices.Sorted(maps.Keys(consumers)) {
		stats.Consumers = append(stats.Consumers, consumers[name])
	}
	stats.Archived, err = s.tables.Records.CountArchived(ctx)
	return stats, err
}
