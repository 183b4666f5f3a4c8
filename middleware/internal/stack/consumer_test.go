package stack

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhenAConsumerIsKnownToHaveNoWaitingRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := func() time.Time { time.Sleep(time.Millisecond); return time.Now() }
		c, owned := &consumer{}, now()
		empty := func() bool { empty, _ := c.knownEmpty(owned); return empty }
		assert.False(t, empty(), "before any survey")

		c.noteSurvey(now(), false)
		assert.True(t, empty())

		owned = now()
		known, askAgain := c.knownEmpty(owned)
		assert.False(t, known, "the partition's earlier owner may have added a row since the survey")
		assert.True(t, askAgain)
		_, askAgain = c.knownEmpty(owned)
		assert.False(t, askAgain)

		began := now()
		_ = c.whileAdding(func() error {
			c.noteSurvey(now(), false)
			assert.False(t, empty(), "while a row is being added")
			return nil
		})
		c.noteSurvey(began, false)
		assert.False(t, empty(), "by a survey that began before the row was added")

		c.noteSurvey(now(), false)
		assert.True(t, empty())
		time.Sleep(trustEmptyFor)
		assert.False(t, empty(), "once the poller has fallen silent")
	})
}
