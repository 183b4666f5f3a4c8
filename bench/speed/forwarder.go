package main

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	stocksql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/testkit/services"
)

// stockRelay is Watermill's own outbox: watermill-sql, the Forwarder and the
// stock publisher. It reads batches as large as ours, and polls without delay.
func (j *job) stockRelay(ctx context.Context, db *database, b *broker) (*side, error) {
	topic, err := b.newTopic(ctx)
	if err != nil {
		return nil, err
	}
	pub, err := b.stockPublisher()
	if err != nil {
		return nil, err
	}
	j.closeLater(pub)
	cfg := stocksql.SubscriberConfig{
		PollInterval:   10 * time.Millisecond,
		SchemaAdapter:  stocksql.DefaultPostgreSQLSchema{SubscribeBatchSize: relayBatch},
		OffsetsAdapter: stocksql.DefaultPostgreSQLOffsetsAdapter{},
	}
	pool := db.DB
	if db.kind == services.MySQL {
		// MySQL refuses watermill-sql's JSON once the driver has interpolated it as bytes.
		if pool, err = db.preparing(); err != nil {
			return nil, err
		}
		cfg.SchemaAdapter = stocksql.DefaultMySQLSchema{SubscribeBatchSize: relayBatch}
		cfg.OffsetsAdapter = stocksql.DefaultMySQLOffsetsAdapter{}
	}
	return j.backlogSide("Forwarder", 500, func(ctx context.Context, n int) (sample, error) {
		sent := j.orders.take(n)
		got, err := forward(ctx, pool, cfg, pub, topic, sent)
		if err != nil {
			return got, err
		}
		return got, b.checkTopic(ctx, topic, sent, readBackSilence)
	}), nil
}

// forward uses a new table each time, because watermill-sql never deletes a row.
func forward(ctx context.Context, db *sql.DB, cfg stocksql.SubscriberConfig, pub message.Publisher, topic string, ids []string) (sample, error) {
	table := freshName()
	sub, err := stocksql.NewSubscriber(db, cfg, watermill.NopLogger{})
	if err != nil {
		return sample{}, err
	}
	defer sub.Close()
	if err := sub.SubscribeInitialize(table); err != nil {
		return sample{}, err
	}
	toTable, err := stocksql.NewPublisher(db, stocksql.PublisherConfig{SchemaAdapter: cfg.SchemaAdapter}, watermill.NopLogger{})
	if err != nil {
		return sample{}, err
	}
	box := forwarder.NewPublisher(toTable, forwarder.PublisherConfig{ForwarderTopic: table})
	for chunk := range slices.Chunk(ids, relayBatch) {
		if err := box.Publish(topic, orderMessages(chunk)...); err != nil {
			return sample{}, err
		}
	}

	t := newBacklogTimer(len(ids))
	counted := func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			return nil, t.count(msg.UUID, func() error { _, err := h(msg); return err })
		}
	}
	f, err := forwarder.NewForwarder(sub, pub, watermill.NopLogger{}, forwarder.Config{
		ForwarderTopic: table, Middlewares: []message.HandlerMiddleware{counted},
	})
	if err != nil {
		return sample{}, err
	}
	stop := background(ctx, f.Run)
	got, err := t.wait(ctx)
	return got, errors.Join(err, stop())
}
