package rocketmq

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
)

const (
	// pullHold is how long the broker may hold a pull on a queue with nothing new.
	pullHold = 10 * time.Second
	// pullRecheck is how long after its start a held pull is checked.
	pullRecheck = 200 * time.Millisecond
	// maxPull is more than a broker returns by default, which is 32.
	maxPull = 256
)

// pull fetches the messages from offset on. If there are none and wait is set, it waits for some.
//
// A broker overlooks a message that arrives just as it puts a pull on hold, until
// its next sweep, up to five seconds later. So a held pull is checked once against
// the end of the queue, and made again if it has missed something.
func (c *claim) pull(ctx context.Context, addr string, offset int64, wait bool) (remoting.Batch, error) {
	member, limit := c.sub.member, min(c.sub.win.Size(), maxPull)
	if !wait {
		return c.request(ctx, addr, member, offset, limit, 0)
	}
	start := time.Now()
	held, cancel := context.WithCancel(ctx)
	defer cancel()
	recheck := time.AfterFunc(pullRecheck, func() {
		if batch, err := c.peek(ctx, addr, offset); err == nil && batch.End > offset {
			cancel()
		}
	})
	defer recheck.Stop()

	batch, err := c.request(held, addr, member, offset, limit, pullHold)
	if err != nil && held.Err() != nil && ctx.Err() == nil {
		return c.request(ctx, addr, member, offset, limit, 0)
	}
	if err == nil && batch.Next == offset {
		// A replica that stands in for its master may answer at once, and with nothing.
		backoff.Sleep(ctx, pullRecheck-time.Since(start))
	}
	return batch, err
}

// peek fetches the message at offset, whatever its tag, and does not wait for one.
// A request for just the queue's end would need the right Get under ACL 2.0.
func (c *claim) peek(ctx context.Context, addr string, offset int64) (remoting.Batch, error) {
	return c.request(ctx, addr, remoting.Member{Group: c.sub.member.Group}, offset, 1, 0)
}

// request makes every pull, because the broker tells of a reset in answer to whichever comes first.
func (c *claim) request(ctx context.Context, addr string, m remoting.Member, offset int64, limit int, hold time.Duration) (remoting.Batch, error) {
	batch, err := c.sub.client.Pull(ctx, addr, m, c.queue, offset, limit, hold)
	if err == nil && batch.Reset {
		// The broker allows an offset past the end, which would then look like lost messages.
		c.reset(min(batch.Next, batch.End))
		return remoting.Batch{}, errRestart
	}
	return batch, err
}
