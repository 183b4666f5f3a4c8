package tables

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheReasonOfALetterThatABuildForVersion1Wrote(t *testing.T) {
	assert.Equal(t, ReasonFailed, storedReason("", "A", "timeout"))
	assert.Equal(t, ReasonNoKey, storedReason("", "unidentified-1", "oncemill: the message has no id"))
	assert.Equal(t, ReasonMismatch, storedReason("", "A", "oncemill: key already applied with another payload"))
	assert.Equal(t, ReasonCommittedEarly, storedReason(ReasonFailed, "A", "a COMMIT or DDL in the handler committed its record and the writes so far"))
}
