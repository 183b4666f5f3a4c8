// Package pipeline runs a real outbox, relay, broker and router for the
// telemetry tests.
package pipeline

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// Pipeline lasts as long as its test.
type Pipeline struct {
	Store  *store.Store
	Outbox *outbox.Outbox
	Broker *adapters.Broker
	Router *message.Router

	t  *testing.T
	db *testdb.DB
}

// New opens the parts, and starts none.
func New(t *testing.T, db *testdb.DB, url string, driver adapters.Driver, observer oncemill.Observer) *Pipeline {
	t.Helper()
	p := &Pipeline{t: t, db: db, Store: db.Store(store.Config{Observer: observer})}
	var err error
	p.Outbox, err = outbox.New(p.Store, outbox.Config{})
	require.NoError(t, err)
	p.Broker, err = adapters.Open(t.Context(), adapters.Config{URL: url, ConnectTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}, driver)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Broker.Close()) })
	p.Router, err = message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	return p
}

// Guard returns a guard that parks a message at its second failure.
func (p *Pipeline) Guard(cfg middleware.Config) *middleware.Guard {
	p.t.Helper()
	cfg.Outbox, cfg.MaxAttempts, cfg.MaxBackoff = p.Outbox, 2, 5*time.Millisecond
	guard, err := middleware.NewGuard(p.Store, cfg)
	require.NoError(p.t, err)
	return guard
}

// Topic declares a new topic, and returns it with a subscriber of its one group.
func (p *Pipeline) Topic() (string, message.Subscriber) {
	p.t.Helper()
	topic, group := testenv.Name("telemetry"), testenv.Name("group")
	require.NoError(p.t, p.Broker.Declare(p.t.Context(), topic, group))
	return topic, p.Broker.Subscriber(group)
}

// Start runs the router, and a relay to pub.
func (p *Pipeline) Start(pub message.Publisher) {
	p.t.Helper()
	relay, err := outbox.NewRelay(p.Outbox, pub, outbox.RelayConfig{
		Lease: 2 * time.Minute, PollInterval: 20 * time.Millisecond, MaxBackoff: 20 * time.Millisecond,
	})
	require.NoError(p.t, err)
	for _, run := range []func(context.Context) error{p.Router.Run, relay.Run} {
		ended := make(chan error, 1)
		go func() { ended <- run(p.t.Context()) }()
		p.t.Cleanup(func() { assert.NoError(p.t, <-ended) })
	}
}

// Produce commits msgs to the outbox in a transaction of the producer's own.
func (p *Pipeline) Produce(topic string, msgs ...*message.Message) {
	p.t.Helper()
	tx, err := p.db.BeginTx(p.t.Context(), nil)
	require.NoError(p.t, err)
	defer tx.Rollback()
	require.NoError(p.t, p.Outbox.Publisher(tx).Publish(topic, msgs...))
	require.NoError(p.t, tx.Commit())
}

// Order returns a message with a new UUID.
func Order(ctx context.Context, bizID, payload string) *message.Message {
	msg := message.NewMessageWithContext(ctx, watermill.NewUUID(), []byte(payload))
	msg.Metadata.Set(oncemill.MetadataBizID, bizID)
	return msg
}
