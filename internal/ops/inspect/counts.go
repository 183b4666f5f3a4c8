package inspect

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/outboxdb"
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
func (b Backlog) Lag() time.Duration {
	lag := time.Duration(b.OldestDueSeconds * float64(time.Second))
	if lag < time.Minute {
		return lag.Round(100 * time.Millisecond)
	}
	return lag.Round(time.Second)
}

// Backlog counts the outbox and the dead letters.
func (s Store) Backlog(ctx context.Context) (Backlog, error) {
	o, err := outboxdb.Of(s.engine).Stats(ctx)
	if err != nil {
		return Backlog{}, err
	}
	dead, err := s.count(ctx, "SELECT count(*)"+s.from(Consumer))
	return Backlog{o.Pending, o.Delayed, o.Parked, o.OldestDue.Seconds(), dead}, err
}

// PublishError is the last error of the first row that the relay still tries, or "".
func (s Store) PublishError(ctx context.Context) (cause display.Text, err error) {
	err = s.query(ctx, func(scan dbconn.Scan) error { return scan(text(&cause)) },
		"SELECT "+clipped("last_error", maxErrorBytes)+" FROM "+s.engine.Layout().Outbox()+
			" WHERE state <> "+outboxdb.Parked+" AND last_error IS NOT NULL ORDER BY id LIMIT 1")
	return cause, err
}

// RecordsBetween counts the records made from one time up to another, by their index.
func (s Store) RecordsBetween(ctx context.Context, from, to time.Time) (int64, error) {
	at := s.engine.Syntax().FromMillis
	var counts []string
	var args []any
	for _, table := range s.engine.Layout().Records {
		counts = append(counts, "(SELECT count(*) FROM "+table.Name+" WHERE created_at >= "+at+" AND created_at < "+at+")")
		args = append(args, from.UnixMilli(), to.UnixMilli())
	}
	return s.count(ctx, "SELECT "+strings.Join(counts, " + "), args...)
}

// Stats is the size of everything.
type Stats struct {
	Shards int `json:"shards"`
	Backlog
	Records   int64           `json:"records"`
	Archived  int64           `json:"archived"`
	Consumers []ConsumerStats `json:"consumers"`
}

// ConsumerStats is one consumer's share.
type ConsumerStats struct {
	Name        display.Text `json:"name"`
	Records     int64        `json:"records"`
	DeadLetters int64        `json:"deadLetters"`
}

// Stats counts exactly, so it reads every record.
func (s Store) Stats(ctx context.Context) (Stats, error) {
	layout := s.engine.Layout()
	stats := Stats{Shards: len(layout.Records), Consumers: []ConsumerStats{}}
	var err error
	if stats.Backlog, err = s.Backlog(ctx); err != nil {
		return stats, err
	}
	consumers := map[display.Text]ConsumerStats{}
	byConsumer := func(table string, add func(*ConsumerStats, int64)) error {
		return s.query(ctx, func(scan dbconn.Scan) error {
			var name display.Text
			var n int64
			err := scan(text(&name), &n)
			c := consumers[name]
			c.Name = name
			add(&c, n)
			consumers[name] = c
			return err
		}, "SELECT consumer, count(*) FROM "+table+" GROUP BY consumer")
	}
	for _, table := range layout.Records {
		if err := byConsumer(table.Name, func(c *ConsumerStats, n int64) { c.Records += n; stats.Records += n }); err != nil {
			return stats, err
		}
	}
	if err := byConsumer(layout.DeadLetters(), func(c *ConsumerStats, n int64) { c.DeadLetters = n }); err != nil {
		return stats, err
	}
	for _, name := range slices.Sorted(maps.Keys(consumers)) {
		stats.Consumers = append(stats.Consumers, consumers[name])
	}
	stats.Archived, err = s.count(ctx, "SELECT count(*) FROM "+layout.Archive())
	return stats, err
}
