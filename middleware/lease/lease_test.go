package lease_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	wmiddleware "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/store"
)

func TestConfig(t *testing.T) {
	s := newSite(t, testdb.SQLite)
	for want, cfg := range map[string]lease.Config{
		"TTL": {TTL: 30}, "Wait": {Wait: -1}, "Timeout": {Timeout: -1}, "Retention": {Retention: 1<<63 - 1},
		"must be 1": {Consumers: map[string]string{"a": ""}},
		"both have": {Consumers: map[string]string{"a": "c", "b": "c"}},
		"255 bytes": {Consumers: map[string]string{"a": strings.Repeat("c", 256)}},
	} {
		_, err := lease.NewGuard(s.Backend, cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err := lease.NewGuard(lease.SQL(nil), lease.Config{})
	assert.ErrorContains(t, err, "no backend")
}

func TestMisuse(t *testing.T) {
	s := newSite(t, testdb.SQLite)
	d, ctx := s.guard(t, lasting), t.Context()
	err := d(ctx, strings.Repeat("a", 256), mustNotRun(t))
	assert.ErrorIs(t, err, oncemill.ErrInvalidKey)
	assert.True(t, oncemill.IsPermanent(err))

	assert.ErrorContains(t, d(ctx, "twice", func(msg *message.Message) error { return d(msg.Context(), "twice", mustNotRun(t)) }), "two lease guards")
	assert.ErrorContains(t, s.store.InTx(ctx, func(ctx context.Context) error { return d(ctx, "nested", mustNotRun(t)) }), "not both")

	unnamed, err := lease.NewGuard(s.Backend, lease.Config{})
	require.NoError(t, err)
	_, err = unnamed.Middleware(nil)(message.NewMessage("1", nil))
	assert.ErrorContains(t, err, "no router handler")
	assert.False(t, middleware.ShouldPoison(err))

	err = s.guard(t, lease.Config{Timeout: time.Millisecond})(ctx, "slow", func(msg *message.Message) error {
		<-msg.Context().Done()
		return msg.Context().Err()
	})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.True(t, middleware.ShouldPoison(err))
}

func TestMessageHandling(t *testing.T) {
	var events []oncemill.EventKind
	st := testdb.New(t, testdb.SQLite).Store(store.Config{Observer: func(_ context.Context, e oncemill.Event) { events = append(events, e.Kind) }})
	guard, err := lease.NewGuard(lease.SQL(st), lease.Config{Consumers: map[string]string{"": "sms"}})
	require.NoError(t, err)

	msg := message.NewMessage("1", nil)
	_, err = guard.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		msg.Ack()
		return nil, errProvider
	})(msg)
	assert.ErrorIs(t, err, errProvider)
	assert.True(t, msg.Nack(), "an early ack reached the broker")

	returning := guard.Middleware(func(msg *message.Message) ([]*message.Message, error) {
		l, _ := lease.From(msg.Context())
		assert.Equal(t, "01d8514b0234c4da9bbd2fecddd8cb05", l.Key, "providers remember this, so it can never change")
		return []*message.Message{msg}, nil
	})
	outputs, err := returning(message.NewMessage("1", nil))
	assert.Empty(t, outputs)
	assert.True(t, oncemill.IsPermanent(err))
	_, err = returning(message.NewMessage("1", nil))
	assert.NoError(t, err)

	foreign := message.NewMessage("2", nil)
	foreign.Metadata.Set(wire.MetadataReplay, wire.Replay{Key: oncemill.Key{Consumer: "stock", BizID: "2"}, Letter: []byte{1}}.Encode())
	_, err = returning(foreign)
	assert.NoError(t, err)
	assert.Equal(t, []oncemill.EventKind{oncemill.EventHandled, oncemill.EventHandled, oncemill.EventApplied, oncemill.EventDuplicate}, events)
}

func TestInRouter(t *testing.T) {
	guard, err := lease.NewGuard(newSite(t, testdb.SQLite).Backend, lease.Config{})
	require.NoError(t, err)
	bus := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, watermill.NopLogger{})
	defer bus.Close()
	poisoned := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, watermill.NopLogger{})
	defer poisoned.Close()
	poison, err := wmiddleware.PoisonQueueWithFilter(poisoned, "poison", middleware.ShouldPoison)
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)

	var mu sync.Mutex
	runs := map[string]int{}
	for _, name := range []string{"sms", "mail"} {
		router.AddConsumerHandler(name, "orders", bus, func(msg *message.Message) error {
			mu.Lock()
			defer mu.Unlock()
			if runs[name+" "+msg.UUID]++; name == "sms" && msg.UUID == "bad" {
				panic("boom")
			}
			return nil
		}).AddMiddleware(poison, wmiddleware.Retry{MaxRetries: 1}.Middleware, wmiddleware.Recoverer, guard.Middleware)
	}
	var refusal error
	router.AddHandler("forward", "in", bus, "out", bus, func(msg *message.Message) ([]*message.Message, error) {
		return nil, mustNotRun(t)(msg)
	}).AddMiddleware(func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			_, refusal = h(msg)
			return nil, nil
		}
	}, guard.Middleware)
	go func() { assert.NoError(t, router.Run(context.Background())) }()
	<-router.Running()

	for _, id := range []string{"1", "1", "bad"} {
		require.NoError(t, bus.Publish("orders", message.NewMessage(id, nil)))
	}
	require.NoError(t, bus.Publish("in", message.NewMessage("1", nil)))
	letters, err := poisoned.Subscribe(t.Context(), "poison")
	require.NoError(t, err)
	letter := <-letters
	letter.Ack()
	require.NoError(t, router.Close())
	assert.Equal(t, "bad", letter.UUID)
	assert.Equal(t, map[string]int{"sms 1": 1, "mail 1": 1, "sms bad": 2, "mail bad": 1}, runs)
	assert.ErrorContains(t, refusal, "AddConsumerHandler")
}

func TestAGuardInsideALeaseIsRefused(t *testing.T) {
	s := newSite(t, testdb.SQLite)
	names := map[string]string{"": "sms"}
	inner := must(middleware.NewGuard(s.store, middleware.Config{Consumers: names}))
	outer := must(lease.NewGuard(s.Backend, lease.Config{Consumers: names, Timeout: time.Second}))
	_, err := outer.Middleware(inner.Stack(func(*message.Message) ([]*message.Message, error) {
		return nil, oncemill.Permanent(assert.AnError)
	}))(message.NewMessage("A", nil))
	require.ErrorContains(t, err, "not both", "a parked message would be marked done, and its replay skipped")
}
