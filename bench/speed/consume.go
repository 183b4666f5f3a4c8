package main

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/middleware"
)

// subscribe has handle called for the messages of a topic, until stop.
type subscribe func(ctx context.Context, topic string, handle func(*message.Message) error) (stop func() error, err error)

// runConsume compares how fast a full topic reaches the ledger.
func runConsume(ctx context.Context, j *job) error {
	db, err := j.openDatabase(ctx, j.db)
	if err != nil {
		return err
	}
	st, err := db.store(ctx, "", nil)
	if err != nil {
		return err
	}
	// The stock Kafka subscriber needs a partition for each worker.
	b, err := j.openBroker(ctx, j.window, workers)
	if err != nil {
		return err
	}
	grouped, err := stacked(st, middleware.Config{GroupSize: j.groupSize}, db.addEntry)
	if err != nil {
		return err
	}
	textbook := db.textbook(db.addEntry)
	byHand := func(msg *message.Message) error { return textbook(ctx, msg) }
	return j.compare(ctx, comparison{
		"consume",
		j.backlogSide("group commit", 4000, consumption{db, b, b.consume, grouped, ourRecords}.workOff),
		j.backlogSide("stock subscriber", 1000, consumption{db, b, b.consumeStock, byHand, textbookRecords}.workOff),
	})
}

// consume is our subscriber behind a Watermill router.
func (b *broker) consume(ctx context.Context, topic string, handle func(*message.Message) error) (stop func() error, err error) {
	sub := b.Subscriber(topic)
	stopRouter, err := startRouter(ctx, func(r *message.Router) { r.AddConsumerHandler(consumerName, topic, sub, handle) })
	if err != nil {
		return nil, err
	}
	return func() error { return errors.Join(stopRouter(), sub.Close()) }, nil
}

type consumption struct {
	db        *database
	broker    *broker
	subscribe subscribe
	handle    func(*message.Message) error
	records   string
}

// workOff takes a new topic each time, so that no client has fetched ahead of the round.
func (c consumption) workOff(ctx context.Context, n int) (sample, error) {
	topic, err := c.broker.newTopic(ctx)
	if err != nil {
		return sample{}, err
	}
	sent := c.db.job.orders.take(n)
	if err := fillTopic(c.broker.Broker, topic, sent); err != nil {
		return sample{}, err
	}
	t := newBacklogTimer(n)
	stop, err := c.subscribe(ctx, topic, func(msg *message.Message) error {
		return t.count(msg.Metadata[oncemill.MetadataBizID], func() error { return c.handle(msg) })
	})
	if err != nil {
		return sample{}, err
	}
	got, err := t.wait(ctx)
	err = errors.Join(err, stop())
	t.close()
	if err != nil {
		return got, err
	}
	return got, c.db.settle(ctx, sent, c.records)
}
