package window

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
)

func TestWindowIsBoundedInBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := New(t.Context(), Config{Size: 64, NackDelay: time.Second, MaxNackDelay: time.Second, DrainTimeout: time.Second})
		defer w.Close()
		src, payload := w.Source(t.Context()), make([]byte, MaxBytes+1)
		var added atomic.Int32
		go func() {
			for _, size := range []int{MaxBytes / 2, MaxBytes / 2, MaxBytes + 1, 1} {
				if src.Add(Item{Message: message.NewMessage("", payload[:size]), Done: func(Outcome) {}}) == nil {
					added.Add(1)
				}
			}
		}()
		// The third is past the bound, and goes alone.
		for _, want := range []int32{2, 2, 3, 4} {
			synctest.Wait()
			assert.Equal(t, want, added.Load())
			(<-w.Messages()).Ack()
		}
	})
}

func TestSkipNeverPassesAnUnackedOffset(t *testing.T) {
	var offsets Offsets
	assert.EqualValues(t, 3, offsets.Skip(3))
	offsets.Track(3)
	assert.EqualValues(t, 3, offsets.Skip(9))
	assert.EqualValues(t, 9, offsets.Ack(3))
}
