package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// DefaultRetention is how long a record lasts unless [Retention.Age] is set.
const DefaultRetention = 90 * 24 * time.Hour

// Retention says how long records are kept. The zero value is ready to use.
type Retention struct {
	// Age is how long a record lasts. The default is 90 days, and the least 1s. A
	// repeat that comes later is applied again, so it must outlast the broker's own retention.
	Age time.Duration
	// Archive moves old records to idempotent_record_archive instead of deleting
	// them. They are kept for look-up only, and no longer stop a repeat.
	Archive bool
	// Interval is the pause between the rounds of [Store.RunPruner]. The default is an hour.
	Interval time.Duration
}

func (r Retention) withDefaults() (Retention, error) {
	switch {
	case r.Age != 0 && r.Age < time.Second:
		return r, fmt.Errorf("store: Retention.Age is %s, and must be at least 1s", r.Age)
	case r.Interval < 0:
		return r, errors.New("store: Retention.Interval is negative")
	}
	r.Age, r.Interval = cmp.Or(r.Age, DefaultRetention), cmp.Or(r.Interval, time.Hour)
	return r, nil
}

// pruning fills in r, and refuses it if the database would not let it be carried out.
func (s *Store) pruning(r Retention) (Retention, error) {
	err := s.core().Allows(schema.Pruning)
	if r.Archive {
		err = errors.Join(err, s.core().Allows(schema.Archiving))
	}
	if err != nil {
		return r, fmt.Errorf("store: %w", err)
	}
	return r.withDefaults()
}

// Prune removes the records that are past their retention, and returns how
// many. It works in small transactions with rests between them, and any number
// of processes may call it at once. A record stays while its key has a dead letter.
// The history of attempts, replays and discards has the same retention, and is not counted.
func (s *Store) Prune(ctx context.Context, r Retention) (int64, error) {
	r, err := s.pruning(r)
	if err != nil {
		return 0, err
	}
	n, err := s.core().Prune(ctx, r.Age, r.Archive)
	if err != nil {
		return n, fmt.Errorf("store: prune: %w", err)
	}
	return n, nil
}

// RunPruner calls [Store.Prune] now and at every interval until ctx ends, and
// then returns nil. It logs a failed round, and carries on. It returns an error
// at once if r is invalid, or the database user lacks a right that it needs.
func (s *Store) RunPruner(ctx context.Context, r Retention) error {
	r, err := s.pruning(r)
	if err != nil {
		// It is often started with a go statement, which drops the error.
		s.core().Logger().ErrorContext(ctx, "the pruner cannot start", "error", err)
		return err
	}
	for {
		if _, err := s.Prune(ctx, r); err != nil && ctx.Err() == nil {
			s.core().Logger().WarnContext(ctx, "pruning failed, and will be tried again", "error", err)
		}
		if !backoff.Sleep(ctx, r.Interval) {
			return nil
		}
	}
}
