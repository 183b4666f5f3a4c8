package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/backoff"
)

// A group's start is a record in [startsTopic], which a member follows in each partition
// that has no committed offset. Declaring commits nothing, so it cannot move a group.
//
// Committed offsets could not hold the start. Kafka forgets those of a group that has
// been down for a week, which would then look new and skip that week. And it takes no
// commit from outside while the group has members, even on other topics.

func (c *conn) DeclareFrom(ctx context.Context, topic, group string, since time.Time) error {
	if err := c.Declare(ctx, topic, nil); err != nil {
		return err
	}
	return backoff.Unavailable(c.declareGroups(ctx, topic, []string{group}, func(cl *client) (start, error) {
		partitions, err := cl.Partitions(topic)
		if err != nil {
			return start{}, err
		}
		positions, err := committed(cl, c.cfg.groupID(group, topic), topic, partitions)
		if err != nil {
			return start{}, fmt.Errorf("read the group's offsets: %w", err)
		}
		for _, p := range positions {
			if p.offset >= 0 {
				return start{}, nil // The group exists, though it was never declared.
			}
		}
		return findStart(cl, topic, partitions, since)
	}))
}

// declareFromOldest records the groups, so that a later DeclareFrom does not take them for
// new. They work without the record, so a user who may not write it is not refused.
func (c *conn) declareFromOldest(ctx context.Context, topic string, groups []string) error {
	if len(groups) == 0 {
		return nil
	}
	err := c.declareGroups(ctx, topic, groups, func(*client) (start, error) { return start{}, nil })
	if isDenied(err) {
		c.cfg.Logger.Info("kafka groups are not recorded, so DeclareFrom takes them for new until they have subscribed", "topic", topic, "error", err)
		return nil
	}
	return backoff.Unavailable(err)
}

// declareGroups records a start for each group that has none.
func (c *conn) declareGroups(ctx context.Context, topic string, groups []string, find func(*client) (start, error)) error {
	return c.cfg.whileSettling(ctx, func(cl *client) error {
		log, err := c.cfg.ensureStartLog(ctx, cl)
		var starts map[string]start
		if err == nil {
			starts, err = log.read(topic)
		}
		if err != nil {
			return fmt.Errorf("read the topic %s: %w", startsTopic, err)
		}
		for _, group := range groups {
			id := c.cfg.groupID(group, topic)
			if _, declared := starts[id]; declared {
				continue
			}
			at, err := find(cl)
			if err != nil {
				return err
			}
			if err := log.add(topic, id, at); err != nil {
				return fmt.Errorf("write to the topic %s: %w", startsTopic, err)
			}
		}
		return nil
	})
}

// findStart asks each leader for the first records that are not older than since, or for its ends.
func findStart(cl *client, topic string, partitions []int32, since time.Time) (start, error) {
	led, err := byLeader(cl, topic, partitions)
	if err != nil {
		return start{}, err
	}
	found := start{Partitions: map[int32]partitionStart{}}
	for node, ids := range led {
		l := leader{broker: node, sc: cl.Config(), topic: topic}
		// First, because an id or an epoch that is too old only sends a member back.
		log, epochs, err := l.describe()
		if err != nil {
			return start{}, err
		}
		if found.TopicID == "" {
			found.Cluster, found.TopicID = log.cluster, log.topic
		}
		offsets, err := startOffsets(l, ids, since)
		if err != nil {
			return start{}, err
		}
		for id, offset := range offsets {
			found.Partitions[id] = partitionStart{Offset: offset, Epoch: epochs[id]}
		}
	}
	return found, nil
}

// startOffsets reads as a committed reader does, so a transaction that is still open lies
// ahead. It asks for the ends first, so that none passes a record that the search did not see.
func startOffsets(l leader, partitions []int32, since time.Time) (map[int32]int64, error) {
	searches := []int64{sarama.OffsetNewest}
	if !since.IsZero() {
		searches = append(searches, since.UnixMilli())
	}
	offsets := map[int32]int64{}
	for _, which := range searches {
		blocks, err := l.offsets(partitions, which, sarama.ReadCommitted)
		if err != nil {
			return nil, err
		}
		for _, id := range partitions {
			offset, err := offsetOf(blocks[id])
			if err != nil {
				return nil, fmt.Errorf("partition %d: %w", id, err)
			}
			// A search that finds no record gives -1.
			if which == sarama.OffsetNewest || offset >= 0 && offset < offsets[id] {
				offsets[id] = offset
			}
		}
	}
	return offsets, nil
}

// declaredStart returns the zero start for a group that was never declared.
func (m *member) declaredStart(ctx context.Context) (start, error) {
	ctx, cancel := context.WithTimeout(ctx, m.conn.cfg.ConnectTimeout)
	defer cancel()
	var starts map[string]start
	err := m.conn.cfg.whileSettling(ctx, func(cl *client) error {
		log, err := openStartLog(cl)
		switch {
		case errors.Is(err, sarama.ErrUnknownTopicOrPartition):
			return nil
		case err == nil:
			starts, err = log.read(m.topic)
		}
		return err
	})
	if isDenied(err) {
		m.log.Info("kafka partitions with no offset begin at the oldest record, because this user may not read the topic " + startsTopic)
		return start{}, nil
	}
	return starts[m.name], err
}

// whileSettling repeats call on a new client while leaders or coordinators are on their way,
// as they are just after a topic was created.
func (c *config) whileSettling(ctx context.Context, call func(*client) error) error {
	for delay := 25 * time.Millisecond; ; delay = backoff.Double(delay, time.Second) {
		err := c.withClient(ctx, call)
		settling := isAny(err, sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable, sarama.ErrNotLeaderForPartition,
			sarama.ErrOffsetNotAvailable, sarama.ErrConsumerCoordinatorNotAvailable, sarama.ErrNotCoordinatorForConsumer,
			sarama.ErrOffsetsLoadInProgress, sarama.ErrUnstableOffsetCommit, sarama.ErrIncompleteResponse)
		if !settling || !backoff.Sleep(ctx, delay) {
			return err
		}
	}
}

func isDenied(err error) bool {
	return isAny(err, sarama.ErrTopicAuthorizationFailed, sarama.ErrClusterAuthorizationFailed, sarama.ErrPolicyViolation)
}
