package tables

import (
	"strings"

	"github.com/oncemill/oncemill/internal/wire/identity"
)

// Why a dead letter was kept: the values of the reason column.
const (
	// ReasonFailed means that the handler failed, and nothing of its work committed.
	ReasonFailed = "failed"
	// ReasonMismatch means that the key had been applied with other content.
	ReasonMismatch = "mismatch"
	// ReasonNoKey means that the message had no usable key, so the letter has a stand-in id.
	ReasonNoKey = "no-key"
	// ReasonCrashed means that the process kept ending while it handled the message.
	ReasonCrashed = "crashed"
	// ReasonHung means that the handler kept running past its timeout.
	ReasonHung = "hung"
	// ReasonLeaked means that the handler ended its transaction, and then wrote without a record.
	ReasonLeaked = "leaked"
	// ReasonCommittedEarly means that a handler committed the record before the work was done.
	ReasonCommittedEarly = "committed-early"
)

// Builds for schema version 1 write no reason, and leave an older one in place
// when they park a letter again. These texts in the error show their reason.
const (
	v1CommittedEarly = "in the handler committed its record"
	v1Mismatch       = "oncemill: key already applied with another payload"
)

// storedReason returns a letter's reason, given its columns.
func storedReason(reason, bizID, lastError string) string {
	switch {
	case strings.Contains(lastError, v1CommittedEarly):
		return ReasonCommittedEarly
	case reason != "":
		return reason
	case lastError == v1Mismatch:
		return ReasonMismatch
	case IsStandIn(bizID):
		return ReasonNoKey
	}
	return ReasonFailed
}

// IsStandIn reports whether an id was made up for a message that had no usable one.
func IsStandIn(bizID string) bool { return strings.HasPrefix(bizID, identity.StandIn) }
