package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
)

var topicPattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

func checkTopic(topic string) error {
	if !topicPattern.MatchString(topic) || topic == "." || topic == ".." {
		return oncemill.Permanent(errors.New(`a Kafka topic's name is 1 to 249 ASCII letters, digits, dots, dashes and underscores, and not "." or ".."`))
	}
	return nil
}

func (c *conn) Declare(ctx context.Context, topic string, groups []string) error {
	c.ready.Delete(topic)
	if err := c.ensureTopic(ctx, topic, true); err != nil {
		return err
	}
	return c.declareFromOldest(ctx, topic, groups)
}

// ensureTopic returns nil if the topic exists, or did when last asked about.
func (c *conn) ensureTopic(ctx context.Context, topic string, create bool) error {
	if _, ok := c.ready.Load(topic); ok {
		return nil
	}
	if err := checkTopic(topic); err != nil {
		return err
	}
	err := c.cfg.withAdmin(ctx, func(admin sarama.ClusterAdmin) error {
		_, err := describeTopic(admin, topic)
		switch {
		case !errors.Is(err, sarama.ErrUnknownTopicOrPartition):
			return err
		case !create:
			return fmt.Errorf("the topic does not exist, and auto-creation is off: %w", err)
		}
		return c.cfg.createTopic(ctx, admin, topic, func(*sarama.TopicDetail) {})
	})
	if err == nil {
		c.ready.Store(topic, struct{}{})
	}
	return classify(err)
}

func (c *config) createTopic(ctx context.Context, admin sarama.ClusterAdmin, topic string, adjust func(*sarama.TopicDetail)) error {
	detail, err := c.planTopic(admin, topic)
	if err == nil {
		adjust(detail)
		err = admin.CreateTopic(topic, detail, false)
	}
	if err != nil && !errors.Is(err, sarama.ErrTopicAlreadyExists) {
		return fmt.Errorf("create the topic: %w", err)
	}
	// The controller answers before the brokers have heard of the topic.
	for {
		led, err := describeTopic(admin, topic)
		if led || err != nil && !isAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable) {
			return err
		}
		if !backoff.Sleep(ctx, 25*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// describeTopic reports whether each of the topic's partitions has a leader.
func describeTopic(admin sarama.ClusterAdmin, topic string) (led bool, err error) {
	found, err := admin.DescribeTopics([]string{topic})
	switch {
	case err != nil:
		return false, err
	case len(found) != 1:
		return false, sarama.ErrIncompleteResponse
	case found[0].Err != sarama.ErrNoError:
		return false, found[0].Err
	}
	return !slices.ContainsFunc(found[0].Partitions, func(p *sarama.PartitionMetadata) bool { return p.Leader < 0 }), nil
}

// withClient runs call on a connection of its own. Such calls are rare, and
// this way none waits behind a batch or inherits a dead socket.
func (c *config) withClient(ctx context.Context, call func(*client) error) error {
	cl, err := c.newClient(func(sc *sarama.Config) { sc.Metadata.Retry.Max = 0 })
	if err != nil {
		return err
	}
	defer cl.close()
	return cl.during(ctx, func() error { return call(cl) })
}

func (c *config) withAdmin(ctx context.Context, call func(sarama.ClusterAdmin) error) error {
	return c.withClient(ctx, func(cl *client) error {
		admin, err := sarama.NewClusterAdminFromClient(cl.Client)
		if err != nil {
			return err
		}
		c.nodes.sawNodes(cl.Brokers())
		return call(admin)
	})
}
