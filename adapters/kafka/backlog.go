package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

const (
	// maxExamined is the longest tail of a partition that is read, to see whether it has only markers and aborted records.
	maxExamined = 1000
	// examineBytes limits one fetch of such a tail.
	examineBytes = 16 << 10
)

func (c *conn) Backlog(ctx context.Context, topic string) (groups []driver.Backlog, err error) {
	if err := checkTopic(topic); err != nil {
		return nil, err
	}
	err = c.cfg.whileSettling(ctx, func(cl *client) (err error) {
		groups, err = c.backlog(cl, topic)
		return err
	})
	if isDenied(err) || errors.Is(err, sarama.ErrGroupAuthorizationFailed) {
		return nil, fmt.Errorf("%w: this user needs Read on the topic, and Describe on its groups: %w", errors.ErrUnsupported, err)
	}
	return groups, err
}

func (c *conn) backlog(cl *client, topic string) ([]driver.Backlog, error) {
	partitions, err := cl.Partitions(topic)
	if errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The positions come first, so that none is past the end that it is compared with.
	readers, err := findReaders(cl, topic, partitions)
	if err != nil {
		return nil, err
	}
	tails, err := findTails(cl, topic, partitions)
	if err != nil {
		return nil, err
	}
	var groups []driver.Backlog
	for id, state := range readers {
		g := driver.Backlog{Group: id, Exact: true, Running: state.running}
		if c.cfg.groupPerTopic {
			g.Group = strings.TrimSuffix(id, "."+topic)
		}
		for _, t := range tails {
			n, err := t.after(state.positions[t.partition])
			if err != nil {
				return nil, fmt.Errorf("partition %d: %w", t.partition, err)
			}
			g.Messages += n
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// tail measures the end of one partition.
type tail struct {
	leader    leader
	partition int32
	log       partitionLog
}

// findTails fails unless every partition has a leader that answers.
func findTails(cl *client, topic string, partitions []int32) ([]tail, error) {
	led, err := byLeader(cl, topic, partitions)
	if err != nil {
		return nil, err
	}
	var tails []tail
	for node, ids := range led {
		l := leader{broker: node, sc: cl.Config(), topic: topic}
		id, epochs, err := l.describe()
		if err != nil {
			return nil, err
		}
		oldest, err := l.offsets(ids, sarama.OffsetOldest, sarama.ReadUncommitted)
		if err != nil {
			return nil, err
		}
		// This end is past the records of an open transaction, and those that wait behind it.
		end, err := l.offsets(ids, sarama.OffsetNewest, sarama.ReadUncommitted)
		if err != nil {
			return nil, err
		}
		for _, p := range ids {
			log := partitionLog{id: id, epoch: epochs[p], batchAt: func(offset int64) (*sarama.RecordBatch, error) {
				return l.batchAt(p, epochs[p], offset)
			}}
			if log.oldest, err = offsetOf(oldest[p]); err == nil {
				log.end, err = offsetOf(end[p])
			}
			if err != nil {
				return nil, fmt.Errorf("partition %d: %w", p, err)
			}
			tails = append(tails, tail{l, p, log})
		}
	}
	return tails, nil
}

// after counts the offsets from the first record that a member would deliver from a position on.
func (t tail) after(from position) (int64, error) {
	offset, _, err := t.log.resume(from)
	if err != nil {
		return 0, err
	}
	isolation := t.leader.sc.Consumer.IsolationLevel
	for offset < t.log.end && t.log.end-offset <= maxExamined {
		request := t.leader.newFetch(isolation, examineBytes, 0)
		request.AddBlock(t.leader.topic, t.partition, offset, examineBytes, t.log.epoch)
		blocks, err := t.leader.fetch(request)
		block := blocks[t.partition]
		switch {
		case err != nil:
			return 0, err
		case block == nil:
			return 0, sarama.ErrIncompleteResponse
		case block.Err != sarama.ErrNoError:
			return 0, block.Err
		}
		recs := unpack(block, t.leader.topic, t.partition, position{offset: offset}, isolation).records
		if len(recs) == 0 {
			break // An open transaction is in the way.
		}
		if recs[0].ConsumerMessage != nil {
			offset = recs[0].Offset
			break
		}
		offset = recs[0].next
	}
	return max(t.log.end-offset, 0), nil
}
