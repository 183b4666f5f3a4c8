package backoff_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/internal/backoff"
)

func TestDoubleStopsAtTheLongestPause(t *testing.T) {
	assert.Equal(t, 2*time.Second, backoff.Double(time.Second, time.Minute))
	assert.Equal(t, time.Minute, backoff.Double(31*time.Second, time.Minute))
	assert.Equal(t, time.Minute, backoff.Double(time.Hour, time.Minute))
	assert.Equal(t, time.Duration(math.MaxInt64), backoff.Double(math.MaxInt64-1, math.MaxInt64))
}
