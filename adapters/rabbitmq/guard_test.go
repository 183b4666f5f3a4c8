package rabbitmq_test

import (
	"context"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// guarded is a topic whose one group writes each payload to the ledger, one at a
// time, behind the guard's stack.
type guarded struct {
	t      *testing.T
	url    string
	topic  string
	broker *adapters.Broker
	db     *testdb.DB
	st     *store.Store
}

func newGuarded(t *testing.T) guarded {
	t.Parallel()
	target, db := shared(t), testdb.New(t, testdb.Postgres)
	broker := target.Open(t, func(cfg *adapters.Config) { cfg.MaxInFlight = 1 })
	g := guarded{t, target.URL, adaptertest.Topic(t, broker, "g"), broker, db, db.Store(store.Config{})}
	guard, err := middleware.NewGuard(g.st, middleware.Config{})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	require.NoError(t, err)
	router.AddMiddleware(guard.Stack)
	router.AddConsumerHandler("ledger", g.topic, broker.Subscriber("g"), func(msg *message.Message) error {
		return db.Effect(msg.Context(), msg.Metadata["amqpRoutingKey"]+string(msg.Payload))
	})
	go func() { _ = router.Run(context.Background()) }()
	adaptertest.Await(t, router.Running(), "the router to start")
	t.Cleanup(func() { assert.NoError(t, router.Close()) })
	return g
}

// settle waits for all that was sent, and checks what was applied and how many letters were kept.
func (g guarded) settle(letters int, applied ...string) []store.Parked {
	g.t.Helper()
	publishRaw(g.t, g.url, g.topic, "", amqp091.Publishing{MessageId: "end", Body: []byte("end")})
	adaptertest.AwaitEffect(g.t, g.db, "end")
	assert.Equal(g.t, testdb.Once(append(applied, "end")...), g.db.Ledger())
	kept, err := g.st.DeadLetters(g.t.Context(), store.Filter{})
	require.NoError(g.t, err)
	require.Len(g.t, kept, letters)
	return kept
}

const orderA, orderB, orderC = `{"bizId":"A"}`, `{"bizId":"B"}`, `{"bizId":"C"}`

func TestACompressedOrderIsAppliedOnceOrKept(t *testing.T) {
	g := newGuarded(t)
	unknown := []byte{0x1b, 0xff}
	publishRaw(t, g.url, g.topic, "",
		amqp091.Publishing{MessageId: "1", ContentEncoding: "gzip", Body: compressed("gzip", []byte(orderA))},
		amqp091.Publishing{MessageId: "2", ContentEncoding: "gzip", Body: compressed("gzip", []byte(orderA))},
		amqp091.Publishing{MessageId: "3", Body: []byte(orderA)},
		amqp091.Publishing{MessageId: "4", ContentEncoding: "br", Body: unknown})
	letter := g.settle(1, orderA)[0]
	assert.Contains(t, letter.Error, `content_encoding "br"`)
	assert.Equal(t, unknown, []byte(letter.Message.Payload))
}

func TestEachOrderOfASpringBatchIsAppliedOnce(t *testing.T) {
	g := newGuarded(t)
	publishRaw(t, g.url, g.topic, "",
		springBatch("1", amqp091.Table{"bizId": "A"}, orderA, orderB),
		springBatch("2", nil, orderB, orderC, orderA),
		springBatch("3", nil, "no id", "none either"),
		// The ids of these were in headers, and the batch has kept only the first.
		springBatch("4", amqp091.Table{"bizId": "D"}, "tea", "coffee"))
	letter := g.settle(1, orderA, orderB, orderC, "no id", "none either", "tea")[0]
	assert.Contains(t, letter.Error, "only the first message's bizId")
	assert.Equal(t, "coffee", string(letter.Message.Payload))
}

func TestARefundIsNotTakenForARepeatOfThePayment(t *testing.T) {
	g := newGuarded(t)
	for _, key := range []string{"PAID", "PAID", "REFUNDED"} {
		publishRaw(t, g.url, g.topic, key, amqp091.Publishing{MessageId: watermill.NewUUID(), Body: []byte(orderA)})
	}
	for _, kind := range []string{"paid", "paid", "refunded"} {
		publishRaw(t, g.url, g.topic, "", amqp091.Publishing{MessageId: watermill.NewUUID(), Type: kind, Body: []byte(orderB)})
	}
	publishRaw(t, g.url, g.topic, g.topic, amqp091.Publishing{Body: []byte(orderC)})
	require.NoError(t, g.broker.Publisher().Publish(g.topic, message.NewMessage("ours", []byte(orderC))))
	letters := g.settle(2, "PAID"+orderA, orderB, orderC)

	box, err := outbox.New(g.st, outbox.Config{})
	require.NoError(t, err)
	adaptertest.RunRelay(t, box, g.broker.Publisher(), outbox.RelayConfig{})
	for _, letter := range letters {
		if letter.Key.BizID == "A" {
			require.NoError(t, g.st.ReplayAsNew(t.Context(), letter.ID))
		}
	}
	adaptertest.AwaitEffect(t, g.db, "REFUNDED"+orderA)
}
