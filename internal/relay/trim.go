package relay

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/tables"
)

// SentLog has the fields of outbox.SentLog, with the defaults filled in.
type SentLog struct {
	Age          time.Duration
	MaxBytes     int64
	OnlyIDs, Off bool
}

func (l SentLog) content() tables.SentContent {
	if l.OnlyIDs {
		return tables.SentIDs
	}
	return tables.SentWhole
}

const (
	trimEvery = 10 * time.Second
	// A relay with no log says at each round that the log is incomplete for this much longer.
	skippedFor = time.Minute
)

// trimLog keeps the sent log within its limits until ctx ends. A relay that keeps no log
// trims too, or else what was logged before would stay for ever.
func (r *Relay) trimLog(ctx context.Context) {
	for failing := false; ; {
		err := r.trimOnce(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			r.log.WarnContext(ctx, "relay cannot trim the sent log, and will keep trying", "error", err)
		}
		failing = err != nil
		if !backoff.Sleep(ctx, min(trimEvery, max(r.cfg.Log.Age/4, r.cfg.PollInterval))) {
			return
		}
	}
}

// trimOnce may run out of time. The next round goes on from where it got to.
func (r *Relay) trimOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, min(dbconn.StatementLimit, skippedFor/2))
	defer cancel()
	if r.cfg.Log.Off {
		if err := r.sent.NoteSkipped(ctx, skippedFor); err != nil {
			return err
		}
	}
	return r.sent.Trim(ctx, r.cfg.Log.Age, r.cfg.Log.MaxBytes)
}
