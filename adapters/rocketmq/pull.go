package rocketmq

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
)

const (
	// longPoll is how long the broker may suspend a pull on a queue with nothing new.
	longPoll = 10 * time.Second
	// pullRecheck is how long after its start a suspended pull is checked.
	pullRecheck = 200 * time.Millisecond
	// maxPull is more than a broker returns by default, which is 32.
	maxPull = 256
)

// pull fetches the messages from offset on. If there are none and wait is set, it waits for some.
//
// A broker overlooks a message that arrives just as it suspends a pull, until
// its next sweep, up to five seconds later. So a suspended pull is checked once against
// the end of the queue, and made again if it has missed something.
func (r *queueReader) pull(ctx context.Context, addr string, offset int64, wait bool) (remoting.Batch, error) {
	member, limit := r.sub.member, min(r.sub.win.Size(), maxPull)
	if !wait {
		return r.request(ctx, addr, member, offset, limit, 0)
	}
	start := time.Now()
	polling, cancel := context.WithCancel(ctx)
	defer cancel()
	recheck := time.AfterFunc(pullRecheck, func() {
		if batch, err := r.peek(ctx, addr, offset); err == nil && batch.End > offset {
			cancel()
		}
	})
	defer recheck.Stop()

	batch, err := r.request(polling, addr, member, offset, limit, longPoll)
	if err != nil && polling.Err() != nil && ctx.Err() == nil {
		return r.request(ctx, addr, member, offset, limit, 0)
	}
	if err == nil && batch.Next == offset {
		// A replica that stands in for its master may answer at once, and with nothing.
		backoff.Sleep(ctx, pullRecheck-time.Since(start))
	}
	return batch, err
}

// peek fetches the message at offset, whatever its tag, and does not wait for one.
// A request for just the queue's end would need the right Get under ACL 2.0.
func (r *queueReader) peek(ctx context.Context, addr string, offset int64) (remoting.Batch, error) {
	return r.request(ctx, addr, remoting.Member{Group: r.sub.member.Group}, offset, 1, 0)
}

// request makes every pull, because the broker tells of a reset in answer to whichever comes first.
func (r *queueReader) request(ctx context.Context, addr string, m remoting.Member, offset int64, limit int, suspend time.Duration) (remoting.Batch, error) {
	batch, err := r.sub.client.Pull(ctx, addr, m, r.queue, offset, limit, suspend)
	if err == nil && batch.Reset {
		// The broker allows an offset past the end, which would then look like lost messages.
		r.reset(min(batch.Next, batch.End))
		return remoting.Batch{}, errRestart
	}
	return batch, err
}
