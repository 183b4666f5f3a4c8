package javainterop_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// newRocketRig has Java send in one of the ways that RocketPeer.java knows.
func newRocketRig(t *testing.T, how string, options map[string]string) *rig {
	t.Helper()
	r := newRig(t, testenv.RocketMQ, func(cfg *adapters.Config) { cfg.Options = options })
	r.url += "?" + how
	return r
}

func fiveOrders() (notes []note, bodies []string) {
	for i := range 5 {
		bodies = append(bodies, fmt.Sprintf(`{"sku": "tea", "qty": %d}`, i+1))
		notes = append(notes, note{Body: bodies[i]})
	}
	return notes, bodies
}

func TestRocketMQEachMessageOfAJavaBatchIsApplied(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"ordered", "concurrent"} {
		for _, how := range []string{"list", "springList"} {
			t.Run(mode+"/"+how, func(t *testing.T) {
				t.Parallel()
				r := newRocketRig(t, how, map[string]string{"consume": mode})
				notes, bodies := fiveOrders()
				r.guarded(t, notes...)
				assert.Equal(t, testdb.Once(bodies...), r.db.Ledger())
			})
		}
	}
}

// The broker's copy for a retry has the batch's id in place of the message's own.
func TestRocketMQAJavaBatchIsAppliedOnceAfterRetries(t *testing.T) {
	t.Parallel()
	r := newRocketRig(t, "list", map[string]string{"consume": "concurrent", "max_retries": "2"})
	notes, bodies := fiveOrders()
	r.javaSends(t, notes...)

	guard, err := middleware.NewGuard(r.db.Store(store.Config{}), middleware.Config{})
	require.NoError(t, err)
	var firstIDs sync.Map
	// The first delivery of two orders is applied, and of three is not. Every delivery is nacked.
	nackAll := func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			firstIDs.LoadOrStore(string(msg.Payload), msg.UUID)
			if d, _ := oncemill.DeliveryFrom(msg.Context()); d.Count > 1 || string(msg.Payload) < bodies[2] {
				_, _ = next(msg)
			}
			return nil, errors.New("failed outside the guard")
		}
	}
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: adaptertest.Patience}, watermill.NopLogger{})
	require.NoError(t, err)
	router.AddMiddleware(nackAll, guard.Middleware)
	router.AddConsumerHandler(consumer, r.topic, r.broker.Subscriber(r.group), func(msg *message.Message) error {
		return r.db.Effect(msg.Context(), string(msg.Payload))
	})
	ended := make(chan error, 1)
	go func() { ended <- router.Run(context.Background()) }()

	dead := adaptertest.Subscribe(t, r.broker, rocketmq.DeadLetterTopic(r.topic, r.group), "operators")
	ids := map[string]bool{}
	for range notes {
		msg := adaptertest.Receive(t, dead)
		first, _ := firstIDs.Load(string(msg.Payload))
		assert.Equal(t, first, msg.UUID)
		ids[msg.UUID] = true
	}
	require.NoError(t, router.Close())
	require.NoError(t, adaptertest.Await(t, ended, "the router to stop"))
	assert.Len(t, ids, len(notes))
	assert.Equal(t, testdb.Once(bodies...), r.db.Ledger())
}

func TestRocketMQBodiesThatJavaCompressedAreAppliedOnce(t *testing.T) {
	t.Parallel()
	for _, compression := range []string{"LZ4", "ZSTD", "ZLIB"} {
		t.Run(compression, func(t *testing.T) {
			t.Parallel()
			r := newRocketRig(t, compression, nil)
			order := note{Body: `{"bizId": "A-1", "remark": "` + strings.Repeat("tea ", 2048) + `"}`}
			_, keys := r.guarded(t, order, order)
			assert.Equal(t, "A-1", keys[0].BizID)
			assert.True(t, assert.ObjectsAreEqual(testdb.Once(order.Body), r.db.Ledger()), "the plain body is applied once")
		})
	}
}

func TestRocketMQABodyThatUnpacksPastTheLimitIsKept(t *testing.T) {
	t.Parallel()
	r := newRocketRig(t, "ZSTD", nil)
	r.guarded(t, note{Headers: headers{"bizId": "huge"}, Body: strings.Repeat("x", wire.MaxUnpackedBytes+1)})
	assert.Empty(t, r.db.Ledger())
	assert.Equal(t, 1, r.db.Count("dead_letter"))
}

func TestRocketMQARefundThatOnlyTheTagTellsApartIsKept(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ how, header string }{
		"client":          {"", "TAGS"},
		"batch":           {"list", "TAGS"},
		"Spring":          {"spring", "TAGS"},
		"Spring's header": {"spring", "rocketmq_TAGS"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRocketRig(t, c.how, map[string]string{"queues": "1"})
			const body = `{"bizId": "A-1"}`
			tagged := func(tag string) note { return note{Headers: headers{c.header: tag, "key": "A-1"}, Body: body} }
			// They share a key, so the last is not handled until the refund is kept.
			r.guarded(t, tagged("PAID"), tagged("REFUNDED"), tagged("PAID"))
			assert.Equal(t, testdb.Once(body), r.db.Ledger())
			assert.Equal(t, 1, r.db.Count("dead_letter"), "the refund is kept, and the true repeat is skipped")
		})
	}
}

func TestRocketMQSpringsStarterKeepsTheBizID(t *testing.T) {
	t.Parallel()
	r := newRocketRig(t, "spring", nil)
	long := strings.Repeat("tea ", 2048) // the starter's producer compresses it
	var notes []note
	for _, n := range []note{
		{Headers: headers{"bizId": "H-1", "KEYS": "H-1"}, Body: "by header"},
		{Headers: headers{"bizId": int64(9007199254740993)}, Body: "a long"},
		{Headers: headers{"bizId": "H-2"}, Body: long},
		{Spring: "object", Body: "B-1"},
		// The starter sends this id as [B@ and a number that differs each time.
		{Spring: "bytes", Headers: headers{"bizId": "H-3"}, Body: "bytes"},
	} {
		notes = append(notes, n, n)
	}
	_, keys := r.guarded(t, notes...)
	for i, id := range []string{"H-1", "9007199254740993", "H-2", "B-1", ""} {
		assert.Equal(t, []string{id, id}, []string{keys[2*i].BizID, keys[2*i+1].BizID})
	}
	assert.Equal(t, testdb.Once("by header", "a long", long, `{"bizId":"B-1"}`), r.db.Ledger())
	assert.Equal(t, 2, r.db.Count("dead_letter"))
}
