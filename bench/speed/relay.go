package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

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

func (j *job) ourRelay(ctx context.Context) (*database, *broker, *side, error) {
	db, err := j.openDatabase(ctx, j.db)
	if err != nil {
		return nil, nil, nil, err
	}
	b, err := j.openBroker(ctx, 1024, 0)
	if err != nil {
		return nil, nil, nil, err
	}
	r := &relayed{db: db, broker: b}
	return db, b, j.backlogSide("our relay", 5000, r.workOff), r.prepare(ctx)
}

// relayed is our outbox and relay, with their defaults.
type relayed struct {
	db          *database
	broker      *broker
	topic       string
	box         *outbox.Outbox
	relay       *outbox.Relay
	unpublished atomic.Int64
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
	if r.relay, err = outbox.NewRelay(r.box, r.broker.Publisher(), outbox.RelayConfig{}); err != nil {
		return err
	}
	r.topic, err = r.broker.newTopic(ctx)
	return err
}

// workOff times the relay from its start until the outbox is empty.
func (r *relayed) workOff(ctx context.Context, n int) (sample, error) {
	sent := r.db.job.orders.take(n)
	if err := r.enqueue(ctx, sent); err != nil {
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
	if err := r.db.exec(ctx, "TRUNCATE TABLE outbox_message"); err != nil {
		return got, err
	}
	return got, r.broker.checkTopic(ctx, r.topic, sent, readBackSilence)
}

func (r *relayed) enqueue(ctx context.Context, ids []string) error {
	tx, err := r.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	for chunk := range slices.Chunk(ids, relayBatch) {
		if err := r.box.Publisher(tx).Publish(r.topic, orderMessages(chunk)...); err != nil {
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
