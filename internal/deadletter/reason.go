package deadletter

import (
	"errors"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// Why a message was kept: the values of the reason column.
const (
	// Failed means that the handler failed, and nothing of its work committed.
	Failed = "failed"
	// Mismatch means that the key had been applied with other content.
	Mismatch = "mismatch"
	// NoKey means that the message had no usable key, so the letter has a stand-in id.
	NoKey = "no-key"
	// Leaked means that the handler ended its transaction, and then wrote without a record.
	Leaked = "leaked"
	// CommittedEarly means that a handler committed the record before the work was done.
	CommittedEarly = "committed-early"
)

// ErrMismatch is the guard's own finding, which no error from a handler can pass for.
var ErrMismatch = oncemill.Permanent(oncemill.ErrPayloadMismatch)

// reasonFor says why a message that ended with err is kept.
func reasonFor(key oncemill.Key, err error) string {
	leak, leaked := errors.AsType[*engine.LeakError](err)
	switch {
	case leaked && leak.Unclaimed:
		return Leaked
	case leaked:
		return CommittedEarly
	case errors.Is(err, ErrMismatch):
		return Mismatch
	case IsStandIn(key.BizID):
		return NoKey
	}
	return Failed
}

// Builds for schema version 1 write no reason, and leave an older one in place
// when they park a letter again. They show it by these texts in the error.
const (
	v1CommittedEarly = "in the handler committed its record"
	v1Mismatch       = "oncemill: key already applied with another payload"
)

// ReasonOf returns a stored letter's reason, given its columns.
func ReasonOf(reason, bizID, lastError string) string {
	switch {
	case strings.Contains(lastError, v1CommittedEarly):
		return CommittedEarly
	case reason != "":
		return reason
	case lastError == v1Mismatch:
		return Mismatch
	case IsStandIn(bizID):
		return NoKey
	}
	return Failed
}

// IsStandIn reports whether an id was made up for a message that had no usable one.
func IsStandIn(bizID string) bool { return strings.HasPrefix(bizID, identity.StandIn) }
