package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
)

// routeLifetime is how long a publisher trusts a route that has not failed it.
const routeLifetime = 30 * time.Second

func (c *conn) Declare(ctx context.Context, topic string, groups []string) error {
	route, err := c.lookUp(ctx, c.cfg.names.topic(topic), true)
	if err != nil {
		return backoff.Unavailable(err)
	}
	for _, group := range groups {
		for _, addr := range route.Addrs() {
			if err := c.ensureGroup(ctx, addr, c.cfg.names.group(topic, group), true); err != nil {
				return backoff.Unavailable(err)
			}
		}
	}
	return nil
}

// lookUp returns the route of a topic, given by the broker's name.
func (c *conn) lookUp(ctx context.Context, topic string, create bool) (route remoting.Route, err error) {
	defer func() {
		if err == nil && len(route.Masters) > 0 {
			c.homes.Store(topic, route.Masters)
		}
	}()
	route, err = c.admin.Route(ctx, topic)
	if !remoting.HasCode(err, remoting.CodeNoTopic) {
		return route, err
	}
	if !create {
		return route, fmt.Errorf("the topic %s does not exist, or its brokers are down, and auto-creation is off", topic)
	}
	if err := c.createTopic(ctx, topic); err != nil {
		return route, fmt.Errorf("create the topic %s: %w", topic, err)
	}
	for deadline := time.Now().Add(c.cfg.ConnectTimeout); ; {
		route, err = c.admin.Route(ctx, topic)
		if !remoting.HasCode(err, remoting.CodeNoTopic) {
			return route, err
		}
		if time.Now().After(deadline) || !backoff.Sleep(ctx, firstRetryDelay) {
			return route, fmt.Errorf("a broker has the topic %s, but has not told the name servers: %w", topic, err)
		}
	}
}

// createTopic leaves alone a topic that only seems to be missing: a name server
// forgets those of a broker that is down or has just restarted. To create one
// again would change its queues, and so strand messages or move its keys.
func (c *conn) createTopic(ctx context.Context, topic string) error {
	brokers, err := c.brokers(ctx)
	if err != nil {
		return err
	}
	value, _ := c.homes.Load(topic)
	homes, _ := value.(map[string]string)
	for name := range homes {
		if !slices.ContainsFunc(brokers, func(b remoting.Broker) bool { return b.Name == name }) {
			return fmt.Errorf("its broker %s is down", name)
		}
	}
	for _, b := range brokers {
		if exists, err := c.admin.HasTopic(ctx, b.Addr, topic); exists || err != nil {
			return err
		}
	}
	for _, b := range brokers {
		if err := c.admin.CreateTopic(ctx, b.Addr, topic, c.cfg.queues); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) ensureGroup(ctx context.Context, addr, group string, create bool) error {
	exists, err := c.admin.HasGroup(ctx, addr, group)
	if err != nil || exists {
		return err
	}
	if !create {
		return fmt.Errorf("the group %s does not exist on %s, and auto-creation is off", group, addr)
	}
	if err := c.admin.CreateGroup(ctx, addr, group); err != nil {
		return fmt.Errorf("create the group %s: %w", group, err)
	}
	return nil
}

// routeCache keeps the routes of the topics that are published to.
type routeCache struct{ byTopic sync.Map }

type cachedRoute struct {
	remoting.Route

	expires time.Time
}

// sendFailed has the next publish look the route up again.
func (c *conn) sendFailed(ctx context.Context, topic string, route remoting.Route, err error) error {
	if oncemill.IsPermanent(err) {
		return err
	}
	c.routes.byTopic.Store(topic, cachedRoute{Route: route})
	if c.cfg.AutoCreate && remoting.HasCode(err, remoting.CodeNoTopic) {
		// A name server that missed the topic's deletion gives its old route for ever.
		return errors.Join(err, c.createTopic(ctx, topic))
	}
	return err
}

// publishRoute returns a route with at least one writable queue.
func (c *conn) publishRoute(ctx context.Context, topic string) (remoting.Route, error) {
	value, known := c.routes.byTopic.Load(topic)
	cached, _ := value.(cachedRoute)
	if time.Now().Before(cached.expires) {
		return cached.Route, nil
	}
	if known { // the send needs time too, if no name server answers
		var cancel context.CancelFunc
		ctx, cancel = remoting.ShareDeadline(ctx, 2)
		defer cancel()
	}
	route, err := c.lookUp(ctx, topic, c.cfg.AutoCreate)
	switch {
	case err != nil && !known:
		return route, err
	case err != nil:
		// Brokers work on while their name servers are down.
		route = cached.Route
	case len(route.Writable) == 0:
		return route, fmt.Errorf("the topic %s has no writable queue: its masters are down, or its permissions or queue counts forbid it", topic)
	}
	c.routes.byTopic.Store(topic, cachedRoute{Route: route, expires: time.Now().Add(routeLifetime)})
	return route, nil
}
