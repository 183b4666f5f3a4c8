package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAllOtherWitnessesCanDropANode(t *testing.T) {
	t.Parallel()
	// Node a was cut off while b was down, and b has returned since.
	lists := map[string][]string{"a": {"a", "c"}, "b": {"b", "c"}, "c": {"b", "c"}}
	assert.True(t, isDropped("a", lists))
	assert.False(t, isDropped("b", lists))
	assert.False(t, isDropped("c", lists))
	assert.False(t, isDropped("a", map[string][]string{"a": {"a"}}), "it is the last node that answers")
	assert.False(t, isDropped("a", nil))
	assert.False(t, isDropped("a", map[string][]string{"a": {"b", "c"}, "b": {"b", "c"}}), "its name now leads to another node")
}
