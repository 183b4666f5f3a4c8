//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	sqladapter "github.com/oncemill/oncemill/adapters/sql"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

const sessionTimeout = 2 * time.Second

// brokerDefaults are the options that apply unless the URL has its own. They
// have a dead consumer noticed soon, and keep each key in order.
var brokerDefaults = map[string]map[string]string{
	"kafka":      {"session_timeout": sessionTimeout.String(), "commit_interval": "200ms", "partitions": "3"},
	"amqp":       {"single_active_consumer": "true"},
	"rocketmq":   {"queues": "3"},
	"postgres":   {"lease": "3s", "max_connections": "4"},
	"postgresql": {"lease": "3s", "max_connections": "4"},
	"mysql":      {"lease": "3s", "max_connections": "4"},
}

func parseBroker(o options, flag, rawURL string) (*url.URL, error) {
	u, err := parseServer(flag, rawURL)
	if err != nil {
		return nil, err
	}
	defaults, ok := brokerDefaults[u.Scheme]
	if !ok {
		return nil, errors.New(flag + " must be a server that several processes can share: kafka://, amqp://, rocketmq://, postgres:// or mysql://")
	}
	query := u.Query()
	for name, value := range defaults {
		if !query.Has(name) {
			query.Set(name, value)
		}
	}
	if !query.Has("max_in_flight") && (o.guard == guardGroup || o.guard == guardBatch) {
		query.Set("max_in_flight", "1024")
	}
	u.RawQuery = query.Encode()
	return u, nil
}

// promisesOrder reports whether the broker, as configured, keeps a key in order
// across the members of a group.
func promisesOrder(u *url.URL) bool {
	if u.Scheme == "amqp" {
		single, _ := driver.ParseBool(u.Query().Get("single_active_consumer"))
		return single
	}
	return !strings.EqualFold(u.Query().Get("consume"), "concurrent")
}

// brokerRoute is how to reach the broker.
type brokerRoute struct {
	URL string
	// Kafka tells its clients where to connect, so they look each node up in Proxies.
	Proxies map[string]string
}

func (r brokerRoute) Dial(network, addr string) (net.Conn, error) {
	return net.DialTimeout(network, cmp.Or(r.Proxies[loopbackByNumber(addr)], addr), dialTimeout)
}

func loopbackByNumber(addr string) string {
	return strings.Replace(addr, "localhost:", "127.0.0.1:", 1)
}

// open joins Kafka groups under the static name member, unless that is empty.
func (r brokerRoute) open(ctx context.Context, log *slog.Logger, member string) (*adapters.Broker, error) {
	return adapters.Open(ctx, adapters.Config{URL: r.URL, Logger: log, MaxNackDelay: maxBackoff},
		kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) {
			sc.Net.Proxy.Enable, sc.Net.Proxy.Dialer = true, r
			sc.Consumer.Group.InstanceId = member
		})),
		rabbitmq.Driver(), rocketmq.Driver(), sqladapter.Driver())
}

// openBrokers lets most consumers take a dead one's place in a Kafka group at
// once. Every fourth comes as a stranger, and the group must time the dead one out.
func (w *worker) openBrokers(ctx context.Context) (brokers map[string]*adapters.Broker, err error) {
	brokers = map[string]*adapters.Broker{}
	for name, route := range w.Brokers {
		if brokers[name], err = route.open(ctx, w.log, fmt.Sprintf("%s-%d", slotName(w.Slot), (w.Life+w.Slot)/4)); err != nil {
			return nil, err
		}
	}
	return brokers, nil
}

// declare makes the topics and groups, so that nothing is published into a void.
func declare(ctx context.Context, u *url.URL, n names, log *slog.Logger) error {
	broker, err := brokerRoute{URL: u.String()}.open(ctx, log, "")
	if err != nil {
		return err
	}
	for _, s := range stages {
		err = errors.Join(err, broker.Declare(ctx, n.topic(s), n.group(s)))
	}
	return errors.Join(err, broker.Close())
}
