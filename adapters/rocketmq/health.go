package rocketmq

import (
	"context"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

// Check needs a name server and a broker, because a name server goes on listing a broker
// that has fallen silent. It has a client of its own: a shared one gives up a dead
// connection only after the connect timeout, and a probe seldom waits that long.
func (c *conn) Check(ctx context.Context) error {
	client := remoting.NewClient(c.cfg.remoting, remoting.Events{})
	defer client.Close()
	lookingUp, cancel := remoting.ShareDeadline(ctx, 2)
	defer cancel()
	brokers, err := c.brokersVia(lookingUp, client)
	if err != nil {
		return err
	}
	_, err = driver.FirstAnswer(ctx, addrsOf(brokers), func(ctx context.Context, addr string) error {
		return client.Ping(ctx, addr, newClientID())
	})
	if err != nil {
		return fmt.Errorf("no broker is usable: %w", err)
	}
	return nil
}

// Retention needs an answer from each of the topic's brokers, since a silent one may keep the most.
func (c *conn) Retention(ctx context.Context, topic string) (time.Duration, error) {
	name := c.cfg.names.topic(topic)
	route, err := c.admin.Route(ctx, name)
	if remoting.HasCode(err, remoting.CodeNoTopic) || err == nil && len(route.Masters) == 0 {
		return 0, fmt.Errorf("%s: %w, or its brokers are down", name, driver.ErrNoTopic)
	}
	if err != nil {
		return 0, err
	}
	for _, q := range route.Readable {
		if route.Masters[q.BrokerName] == "" {
			return 0, fmt.Errorf("the topic's broker %s has no master", q.BrokerName)
		}
	}
	var longest int64
	for _, addr := range route.Addrs() {
		hours, err := c.admin.ReservedHours(ctx, addr)
		if err != nil {
			return 0, err
		}
		longest = max(longest, hours)
	}
	return driver.RetentionOf(longest, time.Hour), nil
}
