package memory

import (
	"context"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

func (c *conn) Backlog(_ context.Context, name string) ([]driver.Backlog, error) {
	c.server.mu.Lock()
	t := c.server.topics[name]
	c.server.mu.Unlock()
	if t == nil {
		return nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var groups []driver.Backlog
	for group, q := range t.groups {
		groups = append(groups, driver.Backlog{Group: group, Messages: q.added.Load() - q.acked.Load(), Exact: true, Running: q.members.Load() > 0})
	}
	return groups, nil
}
