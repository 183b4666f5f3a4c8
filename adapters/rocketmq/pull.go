package rocketmq

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
)

const (
	// pullHold is how long the broker may hold a pull on a queue with nothing new.
	pullHold = 10 * time.Second
	// pullRecheck is how long after its start a held pull is checked.
	pullRecheck = 200 * time.Millisecond
	// maxPull is more than a broker returns by default, which is 32.
	maxPull = 256
)

// pull fetches the messages from offset on, and waits for some if there are none.
//
// A broker overlooks a message that arrives just as it puts a pull on hold, until
// its next sweep, up to five seconds later. So a held pull is checked once against
// the end of the queue, and made again if it has missed something.
func (c *claim) pull(ctx context.Context, addr string, offset int64) (remoting.Batch, error) {
	s := c.sub
	limit := min(s.win.Size(), maxPull)
	held, cancel := context.WithCancel(ctx)
	defer cancel()
	recheck := time.AfterFunc(pullRecheck, func() {
		if end, err := s.client.EndOffset(held, addr, c.queue); err == nil && end > offset {
			cancel()
		}
	})
	defer recheck.Stop()

	batch, err := s.client.Pull(held, addr, s.member, c.queue, offset, limit, pullHold)
	if err != nil && held.Err() != nil && ctx.Err() == nil {
		return s.client.Pull(ctx, addr, s.member, c.queue, offset, limit, pullHold)
	}
	return batch, err
}
