package sql

import (
	"errors"
	"log/slog"
	"time"
)

const (
	retryDelay      = 500 * time.Millisecond
	warningInterval = 10 * time.Second
)

// retryLog warns of a failure that is being retried, without flooding the log.
type retryLog struct {
	log     *slog.Logger
	message string
	// quietUntil is zero while all is well.
	quietUntil time.Time
}

func (t *retryLog) report(err error) {
	switch {
	case err == nil:
		t.quietUntil = time.Time{}
	case t.quietUntil.IsZero() && errors.Is(err, errWritersBusy):
		// Brief waits for a writer are normal.
		t.quietUntil = time.Now().Add(warningInterval)
	case time.Now().After(t.quietUntil):
		t.log.Warn(t.message, "error", err)
		t.quietUntil = time.Now().Add(warningInterval)
	}
}
