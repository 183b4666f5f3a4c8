package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/IBM/sarama"
)

// transactor commits batches, one at a time, under one transactional id.
type transactor struct {
	cfg               *config
	id, group, member string

	producer atomic.Pointer[producer]
	mu       sync.Mutex
	// failed holds from a failed commit until prepare has cleared up after it.
	failed error
	// solo sends one record per batch, once the broker has refused a batch.
	solo bool
}

func isFenced(err error) bool {
	return isAny(err, sarama.ErrProducerFenced, sarama.ErrInvalidProducerEpoch, sarama.ErrFencedInstancedId)
}

// prepare leaves the transactor with a producer and no open transaction. It
// runs between sessions.
func (t *transactor) prepare(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.producer.Load(); p != nil {
		if t.failed == nil {
			return nil
		}
		// A new producer would fence a successor. So first the broker must answer
		// the old one, which tells us if we are the one that has been replaced.
		err := p.link.during(ctx, p.AbortTxn)
		spent := p.TxnStatus()&sarama.ProducerTxnFlagFatalError != 0 || errors.Is(err, sarama.ErrTransitionNotAllowed)
		if isFenced(err) || err != nil && !spent {
			return fmt.Errorf("abort the transaction: %w", err)
		}
		t.close()
	}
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

// commit writes b's outputs and the offset past b, or neither. After an error
// it is not known which.
func (t *transactor) commit(session sarama.ConsumerGroupSession, b batch) error {
	if b.last == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failed == nil {
		t.failed = t.transact(session, b)
	}
	return t.failed
}

func (t *transactor) transact(session sarama.ConsumerGroupSession, b batch) error {
	p := t.producer.Load()
	if err := p.BeginTxn(); err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	// Not the session's context: a rebalance waits for this commit. No waves are
	// needed either, because any failure aborts every record.
	refused, err := p.send(context.Background(), b.outputs)
	if len(refused) > 0 {
		err = fmt.Errorf("topic %s refused the outputs of partition %d up to offset %d: %w",
			refused[0].rec.Topic, b.last.Partition, b.last.Offset, refused[0].err)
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
		err = p.AddMessageToTxnWithGroupMetadata(b.last, owner, nil)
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
		p.link.cut()
	}
}

func (t *transactor) close() {
	if p := t.producer.Swap(nil); p != nil {
		p.close()
	}
}
