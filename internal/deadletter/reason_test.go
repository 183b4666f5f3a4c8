package deadletter

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/internal/engine"
)

func TestTheReasonOfALetterThatABuildForVersion1Wrote(t *testing.T) {
	assert.Equal(t, Failed, ReasonOf("", "A", "timeout"))
	assert.Equal(t, NoKey, ReasonOf("", "unidentified-1", "oncemill: the message has no id"))
	assert.Equal(t, Mismatch, ReasonOf("", "A", "oncemill: key already applied with another payload"))
	assert.Equal(t, CommittedEarly, ReasonOf(Failed, "A", "a COMMIT or DDL in the handler committed its record and the writes so far"))
}

func TestABuildForVersion1StillRecognisesAnEarlyCommit(t *testing.T) {
	assert.ErrorContains(t, engine.ErrStranded, v1CommittedEarly)
}
