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
			c.routes.update(topic, func(known *knownTopic) { known.masters = route.Masters })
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
	brokers, exists, err := c.findTopic(ctx, topic)
	if exists || err != nil {
		return err
	}
	for _, b := range brokers {
		if err := c.admin.CreateTopic(ctx, b.Addr, topic, c.cfg.queues); err != nil {
			return err
		}
	}
	return nil
}

// findTopic asks the brokers themselves for a topic that the name servers do not know.
func (c *conn) findTopic(ctx context.Context, topic string) (brokers []remoting.Broker, exists bool, err error) {
	if brokers, err = c.brokers(ctx); err != nil {
		return nil, false, err
	}
	for name := range c.routes.get(topic).masters {
		if !slices.ContainsFunc(brokers, func(b remoting.Broker) bool { return b.Name == name }) {
			return nil, false, fmt.Errorf("its broker %s is down", name)
		}
	}
	for _, b := range brokers {
		if exists, err = c.admin.HasTopic(ctx, b.Addr, topic); exists || err != nil {
			break
		}
	}
	return brokers, exists, err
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

// routeCache keeps what the name servers have said of each topic.
type routeCache struct {
	mu     sync.RWMutex
	topics map[string]knownTopic
}

type knownTopic struct {
	// masters are the topic's brokers at the last look-up that found any, whether
	// a publisher or a subscriber made it.
	masters map[string]string
	// route is what publishers use until expires, and after that if no name server
	// answers. It has a writable queue, or is zero if nothing has been published.
	route   remoting.Route
	expires time.Time
}

func (r *routeCache) get(topic string) knownTopic {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.topics[topic]
}

func (r *routeCache) update(topic string, change func(*knownTopic)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.topics == nil {
		r.topics = map[string]knownTopic{}
	}
	known := r.topics[topic]
	change(&known)
	r.topics[topic] = known
}

func (r *routeCache) publishBy(topic string, route remoting.Route, expires time.Time) {
	r.update(topic, func(known *knownTopic) { known.route, known.expires = route, expires })
}

// sendFailed has the next publish look the route up again.
func (c *conn) sendFailed(ctx context.Context, topic string, route remoting.Route, err error) error {
	if oncemill.IsPermanent(err) {
		return err
	}
	c.routes.publishBy(topic, route, time.Time{})
	if c.cfg.AutoCreate && remoting.HasCode(err, remoting.CodeNoTopic) {
		// A name server that missed the topic's deletion gives its old route for ever.
		return errors.Join(err, c.createTopic(ctx, topic))
	}
	return err
}

// publishRoute returns a route with at least one writable queue.
func (c *conn) publishRoute(ctx context.Context, topic string) (remoting.Route, error) {
	cached := c.routes.get(topic)
	if time.Now().Before(cached.expires) {
		return cached.route, nil
	}
	known := len(cached.route.Writable) > 0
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
		route = cached.route
	case len(route.Writable) == 0:
		return route, fmt.Errorf("the topic %s has no writable queue: its masters are down, or its permissions or queue counts forbid it", topic)
	}
	c.routes.publishBy(topic, route, time.Now().Add(routeLifetime))
	return route, nil
}
