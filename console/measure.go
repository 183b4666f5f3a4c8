package console

import (
	"context"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
)

// Run measures the outbox and the throughput for the charts, and repeats the verdict's
// slow checks, until ctx ends. Then it returns nil. A round that fails is logged, and leaves a gap.
func (c *Console) Run(ctx context.Context) error {
	var checking sync.WaitGroup
	defer checking.Wait()
	checking.Go(func() { c.renewSlowFindings(ctx) })
	for failing := false; ; {
		start := time.Now()
		err := c.query(ctx, c.measure)
		if err != nil && !failing && ctx.Err() == nil {
			c.logger.Warn("the console cannot measure the store", "error", err)
		}
		failing = err != nil
		// The next round begins just inside the next slot, unless the database is
		// so slow that we would keep it busy for more than half of the time.
		now := c.history.now()
		if !backoff.Sleep(ctx, max(slotOf(now).end().Sub(now)+step/50, time.Since(start))) {
			return nil
		}
	}
}

func (c *Console) measure(ctx context.Context) error {
	now, err := c.store.Now(ctx)
	if err != nil {
		return err
	}
	c.history.advance(now)
	backlog, err := c.store.Backlog(ctx)
	if err != nil {
		return err
	}
	c.history.sample(now, backlog)
	for _, s := range c.history.uncounted(now) {
		n, err := c.store.RecordsBetween(ctx, s.start(), s.end())
		if err != nil {
			return err
		}
		c.history.count(now, s, n)
	}
	return nil
}
