package subscription

import (
	"context"
	"time"
)

// AnswerTime is how long a handler that has been cancelled gets to roll back and answer.
const AnswerTime = time.Second

// AwaitLastAnswer waits for a handler that is running when its message is given up, and
// reports whether it acked. The handler gets grace to finish. Then cancel ends its
// context, and it gets [AnswerTime] more, or grace again if that is shorter.
func AwaitLastAnswer(acked, nacked <-chan struct{}, grace time.Duration, cancel context.CancelFunc) bool {
	for _, wait := range []time.Duration{grace, min(grace, AnswerTime)} {
		select {
		case <-acked:
			return true
		case <-nacked:
			return false
		case <-time.After(wait):
			cancel()
		}
	}
	return false
}
