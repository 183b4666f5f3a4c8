package kafka

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

// transactor commits batches, one at a time, under one transactional id.
type transactor struct {
	cfg                      *config
	id, topic, group, member string

	producer atomic.Pointer[producer]
	mu       sync.Mutex
	// failed is set from a failed commit until prepare has cleared up after it.
	failed error
	// memberID is what the group called this instance at the last commit.
	memberID string
	// solo sends one record per batch, once the broker has refused a batch.
	solo bool
}

// prepare leaves the transactor with a producer and no open transaction, because
// registering the id settles whatever was open under it. It runs between sessions.
func (t *transactor) prepare(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failed == nil && t.producer.Load() != nil {
		return nil
	}
	if t.failed != nil {
		if err := t.checkNotReplaced(ctx); err != nil {
			return err
		}
		t.close()
	}
	ctx, cancel := context.WithTimeout(ctx, t.cfg.PublishTimeout)
	defer cancel()
	p, err := t.cfg.newProducer(ctx, func(sc *sarama.Config) {
		sc.Producer.Transaction.ID = t.id
		if t.solo {
			oneRecordPerBatch(sc)
		}
	})
	if err != nil {
		return fmt.Errorf("register the transactional id %q: %w", t.id, err)
	}
	t.producer.Store(p)
	t.failed = nil
	return nil
}

// checkNotReplaced keeps an instance from fencing its own successor. The
// producer's error cannot tell: Kafka reports a successor and a transaction that
// timed out alike. The group can, because it has one member per instance name.
func (t *transactor) checkNotReplaced(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.cfg.ConnectTimeout)
	defer cancel()
	return t.cfg.withAdmin(ctx, func(admin sarama.ClusterAdmin) error {
		groups, err := admin.DescribeConsumerGroups([]string{t.group})
		switch {
		case err != nil:
			return err
		case len(groups) != 1:
			return sarama.ErrIncompleteResponse
		case groups[0].Err != sarama.ErrNoError && groups[0].Err != sarama.ErrGroupIDNotFound:
			return groups[0].Err
		}
		for id, m := range groups[0].Members {
			if m.GroupInstanceId != nil && *m.GroupInstanceId == t.member && id != t.memberID {
				return sarama.ErrFencedInstancedId
			}
		}
		return nil
	})
}

// commit writes b's outputs and the offset past b, or neither. After an error
// it is not known which.
func (t *transactor) commit(session sarama.ConsumerGroupSession, from *partition, b batch) error {
	if b.last == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failed == nil {
		t.memberID = session.MemberID()
		t.failed = t.transact(session, from, b)
	}
	return t.failed
}

func (t *transactor) transact(session sarama.ConsumerGroupSession, from *partition, b batch) error {
	p := t.producer.Load()
	// By then the broker aborts the transaction, while sarama's retries could go on for many minutes.
	defer time.AfterFunc(p.client.Config().Producer.Transaction.Timeout, p.client.cut).Stop()
	if err := p.BeginTxn(); err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	// Not the session's context: a rebalance waits for this commit. No waves are
	// needed either, because any failure aborts every record.
	refused, err := p.send(context.Background(), b.outputs)
	if len(refused) > 0 {
		err = fmt.Errorf("topic %s refused the outputs of partition %d up to offset %d: %w",
			refused[0].rec.Topic, from.id, b.last.next-1, refused[0].err)
		if t.solo {
			return classify(err)
		}
		// Each record may be fine, and only their batch past the topic's limit.
		t.solo = true
		t.cfg.Logger.Warn("sending records one at a time from now on; keep max_message_bytes within each topic's max.message.bytes",
			"group", t.group, "error", err)
		return err
	}
	// With the generation, the broker refuses a member whose partitions have moved on.
	owner := sarama.NewConsumerGroupMetadataFromSession(session, t.group, &t.member)
	if err == nil {
		next := &sarama.PartitionOffsetMetadata{Partition: from.id, Offset: b.last.next, LeaderEpoch: -1, Metadata: new(from.stamp(b.last.next))}
		err = p.AddOffsetsToTxnWithGroupMetadata(map[string][]*sarama.PartitionOffsetMetadata{t.topic: {next}}, owner)
	}
	if err == nil {
		err = p.CommitTxn()
	}
	if err != nil {
		return fmt.Errorf("commit a transaction: %w", err)
	}
	return nil
}

// finish aborts a failed transaction, which would otherwise hold up the
// readers of its topics until it timed out.
func (t *transactor) finish() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.producer.Load(); p != nil && t.failed != nil {
		_ = p.AbortTxn() // The timeout remains.
	}
}

// cut makes a commit under way fail.
func (t *transactor) cut() {
	if p := t.producer.Load(); p != nil {
		p.client.cut()
	}
}

func (t *transactor) close() {
	if p := t.producer.Swap(nil); p != nil {
		p.close()
	}
}
