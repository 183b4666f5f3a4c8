package kafka

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/wire"
)

const (
	// maxBatchTime ends a batch early, so that a slow handler's work is committed as it goes.
	maxBatchTime = 100 * time.Millisecond

	firstRetryDelay = 100 * time.Millisecond
	maxRetryDelay   = 10 * time.Second
)

// readPartition handles one partition in batches. Any error ends the session, and the
// next one reads again from the committed offsets, whichever way a doubtful
// commit went.
func (p *processing) readPartition(session sarama.ConsumerGroupSession, from *partition) error {
	ctx := session.Context()
	// No handler starts once ctx has ended, but one that is running may finish.
	running, release := backoff.Outlast(ctx, p.conn.cfg.CloseTimeout)
	defer release()
	for {
		first, ok := from.next(ctx.Done())
		if !ok {
			return nil
		}
		b, failed, failure := p.fill(ctx, running, first, from)
		// What came before a failing message does not wait for it.
		err := p.tx.commit(session, from, b)
		if err == nil && failure != nil {
			if b, err = p.retry(ctx, running, failed, failure); err == nil {
				err = p.tx.commit(session, from, b)
			}
		}
		if errors.Is(err, context.Canceled) && ctx.Err() != nil {
			return nil
		}
		if err != nil {
			// At once, because the session ends only when every other partition's handler has.
			p.stopIfFatal(err)
			p.conn.ready.Clear() // an output's topic may have been deleted
			return err
		}
	}
}

// batch is the outputs of a run of records from one partition.
type batch struct {
	// last is nil for an empty batch.
	last    *record
	outputs []*sarama.ProducerMessage
}

// fill handles rec and what has already arrived behind it. It stops at the
// first record that fails, and returns that too.
func (p *processing) fill(ctx, running context.Context, rec record, from *partition) (b batch, failed record, failure error) {
	start := time.Now()
	for n, more := 1, true; more; n++ {
		if rec.ConsumerMessage != nil {
			outputs, err := p.handle(running, rec.ConsumerMessage, 1)
			if err != nil {
				return b, rec, err
			}
			b.outputs = append(b.outputs, outputs...)
		}
		b.last = new(rec)
		if n == p.conn.cfg.MaxInFlight || time.Since(start) > maxBatchTime || ctx.Err() != nil {
			break
		}
		rec, more = from.poll()
	}
	return b, record{}, nil
}

// retry runs the handler on a record that has failed with err, until it succeeds.
func (p *processing) retry(ctx, running context.Context, rec record, err error) (batch, error) {
	for count, delay := 2, firstRetryDelay; ctx.Err() == nil; count, delay = count+1, backoff.Double(delay, maxRetryDelay) {
		if oncemill.IsPermanent(err) {
			return batch{}, fmt.Errorf("partition %d, offset %d: %w", rec.Partition, rec.Offset, err)
		}
		p.conn.cfg.Logger.Warn("handler failed; its partition waits for the next attempt",
			"topic", rec.Topic, "group", p.Group, "partition", rec.Partition, "offset", rec.Offset, "error", err)
		if !backoff.Sleep(ctx, delay) {
			break
		}
		var outputs []*sarama.ProducerMessage
		if outputs, err = p.handle(running, rec.ConsumerMessage, count); err == nil {
			return batch{last: &rec, outputs: outputs}, nil
		}
	}
	return batch{}, context.Canceled
}

// handle runs the handler once, and returns its outputs if it succeeded.
func (p *processing) handle(ctx context.Context, rec *sarama.ConsumerMessage, count int) (outputs []*sarama.ProducerMessage, err error) {
	msg, delivery := decode(rec)
	delivery.Count = count
	msg.Payload = bytes.Clone(msg.Payload) // a handler may decode in place, then fail
	ctx, cancel := context.WithCancel(oncemill.WithDelivery(ctx, delivery))
	defer cancel()
	msg.SetContext(ctx)

	out := &collector{ctx: ctx, conn: p.conn}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", r, debug.Stack())
		}
		outputs = out.seal()
	}()
	err = p.Handler(msg, out)
	return nil, cmp.Or(err, wire.Nacked(msg))
}

// collector holds the outputs of one run of the handler. They reach the broker
// only after it has succeeded, so no handler's time counts against a transaction.
type collector struct {
	ctx  context.Context
	conn *conn

	mu     sync.Mutex
	recs   []*sarama.ProducerMessage
	sealed bool
}

// Publish takes all of msgs or none.
func (c *collector) Publish(topic string, msgs ...*message.Message) error {
	if err := c.add(topic, msgs); err != nil {
		return fmt.Errorf("kafka: publish to %.255q: %w", topic, err)
	}
	return nil
}

func (c *collector) add(topic string, msgs []*message.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed {
		return oncemill.Permanent(errors.New("the handler has returned, so its transaction takes no more"))
	}
	recs, err := encodeAll(topic, msgs, c.conn.cfg.maxMessageBytes)
	if err != nil || len(recs) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.conn.cfg.PublishTimeout)
	defer cancel()
	if err := c.conn.ensureTopic(ctx, topic, c.conn.cfg.AutoCreate); err != nil {
		return err
	}
	c.recs = append(c.recs, recs...)
	return nil
}

func (c *collector) Close() error { return nil }

func (c *collector) seal() []*sarama.ProducerMessage {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sealed = true
	return c.recs
}
