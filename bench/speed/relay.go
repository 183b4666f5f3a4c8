package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/outbox"
)

// readBackSilence is how long a topic may give nothing before the rest count as lost.
const readBackSilence = time.Minute

// runRelay compares how fast a full outbox reaches the broker.
func runRelay(ctx context.Context, j *job) error {
	db, b, ours, err := j.ourRelay(ctx)
	if err != nil {
		return err
	}
	baseline, err := j.stockRelay(ctx, db, b)
	if err != nil {
		return err
	}
	return j.compare(ctx, comparison{"relay", ours, baseline})
}

// runRelayRate is for a broker that Watermill has no publisher for.
func runRelayRate(ctx context.Context, j *job) error {
	_, _, ours, err := j.ourRelay(ctx)
	if err == nil {
		err = j.alternate(ctx, ours)
	}
	if err == nil {
		j.report(comparison{name: "relay-rate", ours: ours}.result())
	}
	return err
}

// runRelayOneKey compares a backlog of one ordering key with one of distinct keys.
func runRelayOneKey(ctx context.Context, j *job) error {
	r, err := j.newRelayed(ctx)
	if err != nil {
		return err
	}
	c := comparison{"relay-one-key", j.backlogSide("one key", 1000, r.workOffOneKey), j.backlogSide("distinct keys", 5000, r.workOff)}
	if err := j.alternate(ctx, c.ours, c.baseline); err != nil {
		return err
	}
	got := c.result()
	if targetOf(c.name, string(j.backend)) == 0 {
		got.Note = "this broker keeps a key's order only at a round trip for each message"
	}
	j.report(got)
	return nil
}

// runRelayLog compares the relay's default sent log with none. The log grows from round to round, as it does in use.
func runRelayLog(ctx context.Context, j *job) error {
	logging, err := j.newRelayed(ctx)
	if err != nil {
		return err
	}
	silent := &relayed{broker: logging.broker, log: outbox.SentLog{Off: true}}
	if silent.db, err = j.openDatabase(ctx, j.db); err != nil {
		return err
	}
	if err := silent.prepare(ctx); err != nil {
		return err
	}
	logged := j.backlogSide("sent log", 5000, func(ctx context.Context, n int) (sample, error) {
		got, err := logging.workOff(ctx, n)
		return got, cmp.Or(err, logging.checkLog(ctx, n))
	})
	return j.compare(ctx, comparison{"relay-log", logged, j.backlogSide("no log", 5000, silent.workOff)})
}

// checkLog sees that the log has grown by at least n rows.
func (r *relayed) checkLog(ctx context.Context, n int) error {
	before := r.logged
	err := r.db.QueryRowContext(ctx, "SELECT count(*) FROM outbox_sent").Scan(&r.logged)
	if err == nil && r.logged < before+n {
		err = fmt.Errorf("%w: the sent log took %d of %d messages", errLedger, r.logged-before, n)
	}
	return err
}

func (j *job) ourRelay(ctx context.Context) (*database, *broker, *side, error) {
	r, err := j.newRelayed(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	return r.db, r.broker, j.backlogSide("our relay", 5000, r.workOff), nil
}

func (j *job) newRelayed(ctx context.Context) (*relayed, error) {
	db, err := j.openDatabase(ctx, j.db)
	if err != nil {
		return nil, err
	}
	b, err := j.openBroker(ctx, 1024, 0)
	if err != nil {
		return nil, err
	}
	r := &relayed{db: db, broker: b}
	return r, r.prepare(ctx)
}

// relayed is our outbox and relay, with their defaults.
type relayed struct {
	db          *database
	broker      *broker
	topic       string
	box         *outbox.Outbox
	relay       *outbox.Relay
	unpublished atomic.Int64
	log         outbox.SentLog
	// logged is the rows that checkLog last counted.
	logged int
}

func (r *relayed) prepare(ctx context.Context) error {
	st, err := r.db.store(ctx, "", func(_ context.Context, e oncemill.Event) {
		if e.Kind == oncemill.EventPublished {
			r.unpublished.Add(-1)
		}
	})
	if err != nil {
		return err
	}
	if r.box, err = outbox.New(st, outbox.Config{}); err != nil {
		return err
	}
	if r.relay, err = outbox.NewRelay(r.box, r.broker.Publisher(), outbox.RelayConfig{Log: r.log}); err != nil {
		return err
	}
	r.topic, err = r.broker.newTopic(ctx)
	return err
}

// workOff relays n orders that each have their own ordering key.
func (r *relayed) workOff(ctx context.Context, n int) (sample, error) {
	sent := r.db.job.orders.take(n)
	got, err := r.timeRelay(ctx, orderMessages(sent))
	if err != nil {
		return got, err
	}
	return got, r.broker.checkTopic(ctx, r.topic, sent, readBackSilence)
}

// workOffOneKey relays n orders that share an ordering key.
func (r *relayed) workOffOneKey(ctx context.Context, n int) (sample, error) {
	sent := r.db.job.orders.take(n)
	msgs := orderMessages(sent)
	for _, msg := range msgs {
		msg.Metadata[oncemill.MetadataKey] = sent[0]
	}
	got, err := r.timeRelay(ctx, msgs)
	if err != nil {
		return got, err
	}
	return got, r.broker.checkTopicInOrder(ctx, r.topic, sent, readBackSilence)
}

// timeRelay fills the outbox, and times the relay from its start until the outbox is empty.
func (r *relayed) timeRelay(ctx context.Context, msgs []*message.Message) (sample, error) {
	n := len(msgs)
	if err := r.enqueue(ctx, msgs); err != nil {
		return sample{}, err
	}
	r.unpublished.Store(int64(n))
	watch := startWatch()
	stop := background(ctx, r.relay.Run)
	err := r.awaitEmpty(ctx)
	got := watch.stop(n)
	if err := errors.Join(err, stop()); err != nil {
		return got, err
	}
	// The baseline gets a new table each round too.
	return got, r.db.exec(ctx, "TRUNCATE TABLE outbox_message")
}

func (r *relayed) enqueue(ctx context.Context, msgs []*message.Message) error {
	tx, err := r.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	for chunk := range slices.Chunk(msgs, relayBatch) {
		if err := r.box.Publisher(tx).Publish(r.topic, chunk...); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// awaitEmpty leaves the database alone until the broker has confirmed everything.
func (r *relayed) awaitEmpty(ctx context.Context) error {
	for left := true; left; {
		if !backoff.Sleep(ctx, 2*time.Millisecond) {
			return ctx.Err()
		}
		if r.unpublished.Load() > 0 {
			continue
		}
		if err := r.db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM outbox_message)").Scan(&left); err != nil {
			return err
		}
	}
	return nil
}
