package stack

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyFailingRowsYieldAndOnlyToABacklog(t *testing.T) {
	var s share
	s.dueFailed()
	for range backlogAt {
		assert.False(t, s.dueMustWait(), "there is no backlog")
		s.beginFresh()
	}
	for range failureCost {
		assert.True(t, s.dueMustWait())
		s.endFresh()
		s.beginFresh()
	}
	assert.False(t, s.dueMustWait(), "the failure is paid for")

	s.dueFailed()
	s.forgive()
	assert.False(t, s.dueMustWait(), "a backlog that does not move starves nothing")
}
