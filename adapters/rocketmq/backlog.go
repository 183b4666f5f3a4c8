package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

const indexPoll = 5 * time.Millisecond

func (c *conn) Backlog(ctx context.Context, topic string) ([]driver.Backlog, error) {
	groups, err := c.backlog(ctx, topic)
	if remoting.HasCode(err, remoting.CodeNoPermission) {
		return nil, fmt.Errorf("%w: this user may not read the broker's groups, offsets or state: %w", errors.ErrUnsupported, err)
	}
	return groups, err
}

func (c *conn) backlog(ctx context.Context, topic string) ([]driver.Backlog, error) {
	route, err := c.wholeRoute(ctx, c.cfg.names.topic(topic))
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, addr := range route.Addrs() {
		if err := c.awaitIndex(ctx, addr); err != nil {
			return nil, err
		}
		if err := c.addGroups(ctx, addr, topic, names); err != nil {
			return nil, err
		}
	}
	var groups []driver.Backlog
	for name := range names {
		g, err := c.groupBacklog(ctx, route, topic, name)
		if err != nil {
			return nil, fmt.Errorf("the group %s: %w", name, err)
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// wholeRoute fails if a broker of the topic is known to be missing. The route of a topic that does not exist is empty.
func (c *conn) wholeRoute(ctx context.Context, topic string) (remoting.Route, error) {
	route, err := c.admin.Route(ctx, topic)
	if remoting.HasCode(err, remoting.CodeNoTopic) {
		var exists bool
		if _, exists, err = c.findTopic(ctx, topic); exists {
			err = fmt.Errorf("a broker has the topic %s, but has not told the name servers", topic)
		}
		return remoting.Route{}, err
	}
	if err != nil {
		return route, err
	}
	// A name server soon forgets a broker that is down, so the last route counts too.
	brokers := slices.Collect(maps.Keys(c.routes.get(topic).masters))
	for _, q := range slices.Concat(route.Readable, route.Unreadable) {
		brokers = append(brokers, q.BrokerName)
	}
	for _, name := range brokers {
		if route.Masters[name] == "" {
			return route, fmt.Errorf("the topic's broker %s has no master", name)
		}
	}
	c.routes.update(topic, func(known *knownTopic) { known.masters = route.Masters })
	return route, nil
}

// awaitIndex waits until a broker's queues have all that it had confirmed before the call. It confirms a message first, and then indexes it.
func (c *conn) awaitIndex(ctx context.Context, addr string) error {
	size, behind, err := c.admin.Indexing(ctx, addr)
	for confirmed := size; err == nil && size-behind < confirmed; {
		backoff.Sleep(ctx, indexPoll)
		size, behind, err = c.admin.Indexing(ctx, addr)
	}
	return err
}

// addGroups adds the topic's groups on one broker. A group of ours has the topic
// in its name, so it is found before it has a member or an offset.
func (c *conn) addGroups(ctx context.Context, addr, topic string, names map[string]bool) error {
	all, err := c.admin.Groups(ctx, addr)
	if err != nil {
		return err
	}
	readers, err := c.admin.Readers(ctx, addr, c.cfg.names.topic(topic))
	if err != nil {
		return err
	}
	for _, name := range all {
		group, ours := c.cfg.names.userGroup(topic, name)
		if ours || slices.Contains(readers, name) && name != c.cfg.names.draftGroup(topic, group) {
			names[name] = true
		}
	}
	return nil
}

// groupBacklog adds the group's retry topic. A message that was sent back reaches that topic only
// after a delay, and until then it is in no count. So a group that may send messages back is not exact.
func (c *conn) groupBacklog(ctx context.Context, route remoting.Route, topic, name string) (driver.Backlog, error) {
	g := driver.Backlog{Group: name}
	if group, ours := c.cfg.names.userGroup(topic, name); ours {
		g = driver.Backlog{Group: group, Exact: !c.cfg.concurrent}
	}
	unacked, _, err := c.unacked(ctx, route, name)
	if err != nil {
		return g, err
	}
	for _, addr := range route.Addrs() {
		members, _ := c.admin.Members(ctx, addr, name) // a group with no member is an error, and the broker has just answered
		g.Running = g.Running || len(members) > 0
	}
	// A group gets its retry topic with its first member.
	retry, err := c.admin.Route(ctx, retryPrefix+name)
	if err != nil && !remoting.HasCode(err, remoting.CodeNoTopic) {
		return g, err
	}
	retries, everUsed, err := c.unacked(ctx, retry, name)
	g.Messages, g.Exact = unacked+retries, g.Exact && !everUsed
	return g, err
}

// unacked counts what a member of the group would read in a topic, and reports whether the topic has ever had a message.
func (c *conn) unacked(ctx context.Context, route remoting.Route, group string) (count int64, everUsed bool, err error) {
	for _, q := range slices.Concat(route.Readable, route.Unreadable) {
		addr := route.Masters[q.BrokerName]
		if addr == "" {
			return 0, false, fmt.Errorf("the broker %s has no master", q.BrokerName)
		}
		// The offset comes first, so that it is past the end only if the queue has lost messages.
		offset, err := c.admin.Offset(ctx, addr, group, q)
		if err != nil {
			return 0, false, err
		}
		end, err := c.admin.End(ctx, addr, q)
		if err != nil {
			return 0, false, err
		}
		if everUsed = everUsed || end > 0; offset == end {
			continue
		}
		oldest, err := c.admin.Oldest(ctx, addr, q)
		if err != nil {
			return 0, false, err
		}
		if offset < oldest || offset > end {
			offset = oldest
		}
		count += max(end-offset, 0)
	}
	return count, everUsed, nil
}
