package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

const (
	retentionMS   = "retention.ms"
	cleanupPolicy = "cleanup.policy"
)

// checker asks the cluster's nodes whether one of them is up. It connects anew for
// each check, so it never waits behind a batch or on a dead socket.
type checker struct {
	dialer *dialer
	nodes  *nodeWatch

	mu sync.Mutex
	// answered is the node that passed the last check.
	answered string
}

func newChecker(cfg *config) *checker {
	sc := cfg.sarama()
	// Closing a connection would take the other clients' meters out of a user's registry.
	sc.MetricRegistry = noMetrics{sarama.NewConfig().MetricRegistry}
	k := &checker{dialer: newDialer(context.Background(), sc, nil), nodes: cfg.nodes, answered: cfg.addrs[0]}
	sc.Net.Proxy.Enable = true
	return k
}

func (c *conn) Check(ctx context.Context) error {
	k := c.checker
	addr, err := driver.FirstAnswer(ctx, k.candidates(), func(ctx context.Context, addr string) error {
		if err := k.ask(ctx, addr); err != nil {
			return fmt.Errorf("%s: %w", addr, err)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("no node answers: %w", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.answered = addr
	return nil
}

// candidates goes beyond the URL's nodes, because running clients outlive those.
func (k *checker) candidates() (addrs []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, addr := range slices.Concat([]string{k.answered}, k.nodes.seeds, k.nodes.members()) {
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// ask logs in to one node, and has it list the cluster's nodes, which needs no right.
func (k *checker) ask(ctx context.Context, addr string) error {
	sc := k.dialer.until(ctx, nil).sc
	node := sarama.NewBroker(addr)
	if err := node.Open(sc); err != nil {
		return err
	}
	defer node.Close()
	res, err := describeNodes(node, sc)
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err() // err only says that we closed the socket
	case err != nil:
		return err
	case len(res.Brokers) == 0:
		return errors.New("it knows of no live node")
	}
	k.nodes.sawNodes(res.Brokers)
	return nil
}

func (c *conn) Retention(ctx context.Context, topic string) (time.Duration, error) {
	if err := checkTopic(topic); err != nil {
		return 0, err
	}
	var results []*sarama.ConfigResourceResult
	err := c.cfg.withAdmin(ctx, func(admin sarama.ClusterAdmin) (err error) {
		// The answer has the cluster's default where the topic has no setting of its own.
		results, err = admin.DescribeConfigs([]*sarama.ConfigResource{
			{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{retentionMS, cleanupPolicy}},
		}, sarama.DescribeConfigsOptions{})
		return err
	})
	switch {
	case err != nil:
	case len(results) != 1:
		err = sarama.ErrIncompleteResponse
	case results[0].ErrorCode != sarama.ErrNoError:
		err = results[0].ErrorCode
	default:
		return retentionOf(results[0].Configs)
	}
	switch {
	case isAny(err, sarama.ErrTopicAuthorizationFailed, sarama.ErrClusterAuthorizationFailed):
		return 0, fmt.Errorf("%w: this user needs DescribeConfigs on the topic: %w", errors.ErrUnsupported, err)
	case errors.Is(err, sarama.ErrUnsupportedVersion):
		return 0, fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	case errors.Is(err, sarama.ErrUnknownTopicOrPartition):
		return 0, fmt.Errorf("%w: %w", driver.ErrNoTopic, err)
	}
	return 0, err
}

func retentionOf(entries []sarama.ConfigEntry) (time.Duration, error) {
	settings := map[string]string{}
	for _, entry := range entries {
		settings[entry.Name] = entry.Value
	}
	policy, hasPolicy := settings[cleanupPolicy]
	ms, err := strconv.ParseInt(settings[retentionMS], 10, 64)
	switch {
	case hasPolicy && !strings.Contains(policy, "delete"):
		return adapters.Forever, nil
	case !hasPolicy || err != nil:
		return 0, fmt.Errorf("%w: the broker does not tell the topic's %s and %s", errors.ErrUnsupported, retentionMS, cleanupPolicy)
	case ms < 0:
		return adapters.Forever, nil
	}
	return driver.RetentionOf(ms, time.Millisecond), nil
}
