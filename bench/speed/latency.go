package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

const (
	// latencyGap is the pause between orders: a low load.
	latencyGap = 15 * time.Millisecond
	// medianLimit is what p50 is meant to stay under, in milliseconds.
	medianLimit = 20
)

// runLatency times orders from the producer's commit to the consumer's, with
// every default. The producer, the relay and the consumer share this process.
func runLatency(ctx context.Context, j *job) error {
	p := &pipeline{}
	if err := p.start(ctx, j); err != nil {
		return err
	}
	var rounds [][]float64
	err := j.alternate(ctx, &side{name: "latency", round: func(ctx context.Context, d time.Duration) (sample, error) {
		sent := j.orders.take(max(int(d/latencyGap), 3))
		watch := startWatch()
		delays, err := p.trickle(ctx, sent)
		if err != nil {
			return sample{}, err
		}
		rounds = append(rounds, delays)
		return watch.stop(len(sent)), p.db.settle(ctx, sent)
	}})
	if err != nil {
		return err
	}
	delays := slices.Concat(rounds[1:]...) // the first only warmed up
	note := fmt.Sprintf("%d orders, one every %s", len(delays), latencyGap)
	j.report(result{Name: "latency-p50", Unit: milliseconds, Ours: percentile(delays, 50), Limit: medianLimit, Note: note})
	j.report(result{Name: "latency-p99", Unit: milliseconds, Ours: percentile(delays, 99), Note: note})
	return nil
}

type pipeline struct {
	db    *database
	store *store.Store
	box   *outbox.Outbox
	topic string
	// applied holds the time of each order's commit in the consumer, by id.
	applied sync.Map
}

func (p *pipeline) start(ctx context.Context, j *job) (err error) {
	if p.db, err = j.openDatabase(ctx, j.db); err != nil {
		return err
	}
	p.store, err = p.db.store(ctx, "", func(_ context.Context, e oncemill.Event) {
		if e.Kind == oncemill.EventApplied {
			p.applied.Store(e.Key.BizID, time.Now())
		}
	})
	if err != nil {
		return err
	}
	b, err := j.openBroker(ctx, defaultWindow, 0)
	if err != nil {
		return err
	}
	if p.topic, err = b.newTopic(ctx); err != nil {
		return err
	}
	if p.box, err = outbox.New(p.store, outbox.Config{}); err != nil {
		return err
	}
	relay, err := outbox.NewRelay(p.box, b.Publisher(), outbox.RelayConfig{})
	if err != nil {
		return err
	}
	handler, err := stacked(p.store, middleware.Config{}, p.db.addEntry)
	if err != nil {
		return err
	}
	stopConsumer, err := b.consume(ctx, p.topic, handler)
	if err != nil {
		return err
	}
	j.onClose(func(context.Context) error { return stopConsumer() })
	stopRelay := background(ctx, relay.Run)
	j.onClose(func(context.Context) error { return stopRelay() })
	return nil
}

// trickle returns each order's delay. It sends by the clock, so a stall delays every order that meets it.
func (p *pipeline) trickle(ctx context.Context, ids []string) ([]float64, error) {
	committed := make([]time.Time, len(ids))
	tick := time.NewTicker(latencyGap)
	defer tick.Stop()
	for i, id := range ids {
		<-tick.C
		err := p.store.InTx(ctx, func(ctx context.Context) error {
			msg := orderMessage(id)
			msg.SetContext(ctx)
			return p.box.Publish(p.topic, msg)
		})
		if err != nil {
			return nil, err
		}
		committed[i] = time.Now()
	}
	delays := make([]float64, 0, len(ids))
	for len(delays) < len(ids) {
		if at, ok := p.applied.LoadAndDelete(ids[len(delays)]); ok {
			delays = append(delays, millis(at.(time.Time).Sub(committed[len(delays)])))
		} else if !backoff.Sleep(ctx, latencyGap) {
			return nil, fmt.Errorf("order %s never came: %w", ids[len(delays)], ctx.Err())
		}
	}
	return delays, nil
}
