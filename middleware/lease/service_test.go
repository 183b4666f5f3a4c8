package lease_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/middleware/lease/redislease"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

const paymentsTopic = "payments"

var (
	// patient never parks a message, and brings a waiting one back soon.
	patient = lease.Config{MaxAttempts: 1 << 20, MaxBackoff: 200 * time.Millisecond}
	// errLater sends a message straight to the table, where it stays.
	errLater = oncemill.RetryAfter(errProvider, time.Hour)
)

// world is what the processes of one test share.
type world struct {
	*testdb.DB
	t            *testing.T
	broker       *adapters.Broker
	topic, group string
	provider     *provider
	// inRedis is nil if the leases are in the database.
	inRedis *site
}

func newWorld(t *testing.T, db *testdb.DB) world {
	broker := must(adapters.Open(t.Context(), adapters.Config{URL: "memory://", Logger: quiet}, memory.Driver()))
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	return world{DB: db, t: t, broker: broker, topic: paymentsTopic, group: "cashier", provider: &provider{}}
}

func (w world) withRedis() world {
	s := newSite(w.t, "redis")
	w.inRedis = &s
	return w
}

// eachDatabase runs a test with the leases in each database.
func eachDatabase(t *testing.T, test func(*testing.T, world), kinds ...string) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) { test(t, newWorld(t, db)) }, kinds...)
}

// eachBackend also runs it with the leases in Redis, beside a store.
func eachBackend(t *testing.T, test func(*testing.T, world), kinds ...string) {
	eachDatabase(t, test, kinds...)
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		test(t, newWorld(t, testdb.New(t, testdb.Postgres)).withRedis())
	})
}

func (w world) publish(msgs ...*message.Message) {
	require.NoError(w.t, w.broker.Publisher().Publish(w.topic, msgs...))
}

func (w world) awaitRows(from string, n int) {
	w.t.Helper()
	testdb.Await(w.t, fmt.Sprint(n, " rows are in ", from), func() bool { return w.Count(from) == n })
}

// payment has an ordering key of its own.
func payment(bizID string) *message.Message { return keyed(watermill.NewUUID(), bizID) }

func keyed(key, bizID string) *message.Message {
	msg := message.NewMessage(watermill.NewUUID(), []byte("pay "+bizID))
	msg.Metadata.Set(oncemill.MetadataBizID, bizID)
	msg.Metadata.Set(oncemill.MetadataKey, key)
	return msg
}

func payments(n int) (msgs []*message.Message, bizIDs []string) {
	for i := range n {
		bizIDs = append(bizIDs, fmt.Sprint("P", i))
		msgs = append(msgs, payment(bizIDs[i]))
	}
	return msgs, bizIDs
}

func bizIDOf(msg *message.Message) string { return msg.Metadata[oncemill.MetadataBizID] }

// provider ignores idempotency keys, so that every repeated call shows.
type provider struct {
	mu      sync.Mutex
	refuse  func(bizID string) error
	charged []string
	// leases has one for each call, refused or not.
	leases []lease.Lease
}

func (p *provider) charge(msg *message.Message) ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l, _ := lease.From(msg.Context())
	p.leases = append(p.leases, l)
	if p.refuse != nil {
		if err := p.refuse(bizIDOf(msg)); err != nil {
			return nil, err
		}
	}
	p.charged = append(p.charged, bizIDOf(msg))
	return []byte("receipt " + bizIDOf(msg)), nil
}

// fail refuses the given payments with err, or all if none is given. fail(nil) heals the provider.
func (p *provider) fail(err error, bizIDs ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refuse = func(bizID string) error {
		if len(bizIDs) > 0 && !slices.Contains(bizIDs, bizID) {
			return nil
		}
		return err
	}
}

func (p *provider) charges() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.charged)
}

func (p *provider) calls() []lease.Lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.leases)
}

// process is a store, a lease guard and a router that share no memory with any other.
type process struct {
	world
	store  *store.Store
	box    *outbox.Outbox
	guard  *lease.Guard
	router *message.Router
	sub    message.Subscriber

	mu     sync.Mutex
	events []oncemill.Event
	log    bytes.Buffer
}

func (w world) process(cfg lease.Config) *process {
	p := &process{world: w, router: message.NewDefaultRouter(nil), sub: w.broker.Subscriber(w.group)}
	p.store = w.Store(store.Config{Logger: slog.New(slog.NewTextHandler(p, nil)), Observer: p.observe})
	backend := lease.SQL(p.store)
	if w.inRedis != nil {
		backend = must(redislease.New(w.inRedis.redis, redislease.Config{Prefix: w.inRedis.prefix, Store: p.store}))
	} else {
		p.box = must(outbox.New(p.store, outbox.Config{}))
	}
	p.guard = must(lease.NewGuard(backend, cfg))
	return p
}

type (
	effectFunc = func(*message.Message) ([]byte, error)
	stepFunc   = func(*message.Message, []byte) error
)

// serve starts the router with one leased handler.
func (p *process) serve(effect effectFunc, then stepFunc) *process {
	must(p.guard.AddHandler(p.router, "charge", p.topic, p.sub, effect, then))
	return p.start()
}

// serveUnder starts the router with one handler under the given middleware.
func (p *process) serveUnder(effect effectFunc, middleware ...message.HandlerMiddleware) *process {
	p.router.AddConsumerHandler("charge", p.topic, p.sub, func(msg *message.Message) error {
		_, err := effect(msg)
		return err
	}).AddMiddleware(middleware...)
	return p.start()
}

func (p *process) start() *process {
	ended := make(chan error, 1)
	go func() { ended <- p.router.Run(p.t.Context()) }()
	select {
	case <-p.router.Running():
	case err := <-ended:
		require.FailNow(p.t, "the router did not start", err)
	}
	p.t.Cleanup(func() { assert.NoError(p.t, <-ended) })
	return p
}

func (p *process) stop() { require.NoError(p.t, p.router.Close()) }

// book is a second step. It puts the answer in the ledger, and a message in the outbox.
func (p *process) book(msg *message.Message, answer []byte) error {
	if err := p.Effect(msg.Context(), string(answer)); err != nil {
		return err
	}
	return p.box.Publish("paid", message.NewMessageWithContext(msg.Context(), watermill.NewUUID(), answer))
}

// bookAndFail writes before it fails, so that a missing rollback shows.
func (p *process) bookAndFail(err error) stepFunc {
	return func(msg *message.Message, answer []byte) error {
		assert.NoError(p.t, p.book(msg, answer))
		return err
	}
}

// assertBooked checks that exactly these payments were charged once, booked once and marked done.
func (p *process) assertBooked(bizIDs ...string) {
	p.t.Helper()
	var receipts []string
	for _, bizID := range bizIDs {
		receipts = append(receipts, "receipt "+bizID)
	}
	assert.ElementsMatch(p.t, bizIDs, p.provider.charges())
	assert.Equal(p.t, testdb.Once(receipts...), p.Ledger())
	assert.Equal(p.t, len(bizIDs), p.Count("outbox_message WHERE topic = ?", []byte("paid")))
	assert.Equal(p.t, len(bizIDs), p.Count("effect_lease WHERE done = 1 AND answer IS NULL"))
}

func (p *process) observe(_ context.Context, e oncemill.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = append(p.events, e)
}

func (p *process) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(line)
}

func (p *process) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

func (p *process) seen(kind oncemill.EventKind) []oncemill.Event {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.events), func(e oncemill.Event) bool { return e.Kind != kind })
}

func (p *process) await(kind oncemill.EventKind, n int) []oncemill.Event {
	p.t.Helper()
	testdb.Await(p.t, fmt.Sprint(n, " events of the kind ", kind), func() bool { return len(p.seen(kind)) >= n })
	return p.seen(kind)
}

func (p *process) letters() []store.Parked {
	return must(p.store.DeadLetters(p.t.Context(), store.Filter{}))
}

// runNow makes the one waiting message due.
func (p *process) runNow() {
	p.t.Helper()
	waiting := must(p.store.Waiting(p.t.Context(), store.Filter{}))
	require.Len(p.t, waiting, 1)
	require.NoError(p.t, p.store.RunNow(p.t.Context(), waiting[0].ID))
}

func (p *process) trace(bizID string) (states []inspect.State) {
	for _, e := range must(inspect.Of(engine.Of(p.store)).Trace(p.t.Context(), bizID)).Events {
		states = append(states, e.State)
	}
	return states
}

// ageLeases moves every lease's times back, as if d had passed.
func (w world) ageLeases(d time.Duration) {
	by := fmt.Sprintf("INTERVAL '%d' SECOND", int64(d.Seconds()))
	if w.Kind == testdb.SQLite {
		by = fmt.Sprint(d.Milliseconds())
	}
	w.MustExec("UPDATE effect_lease SET held_until = held_until - " + by + ", expires_at = expires_at - " + by)
}
