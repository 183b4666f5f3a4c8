package javainterop_test

import (
	"context"
	"maps"
	"strconv"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

const (
	consumer = "ledger"
	// serial is a header that tells the copies of one operation apart.
	serial = "serial"
)

// guarded has Java send the notes to a guarded handler that adds each body to
// the ledger. It returns them as written, and the key that the guard gave each,
// which is zero for one that it parked.
func (r *rig) guarded(t *testing.T, notes ...note) ([]note, []oncemill.Key) {
	t.Helper()
	for i := range notes {
		own := headers{serial: i}
		maps.Copy(own, notes[i].Headers)
		notes[i].Headers = own
	}
	written := r.javaSends(t, notes...)

	var mu sync.Mutex
	settled := map[string]oncemill.Key{}
	st := r.db.Store(store.Config{Observer: func(_ context.Context, e oncemill.Event) {
		mu.Lock()
		defer mu.Unlock()
		switch e.Kind {
		case oncemill.EventApplied, oncemill.EventDuplicate, oncemill.EventMismatch:
			settled[e.Message.Metadata.Get(serial)] = e.Key
		case oncemill.EventParked:
			settled[e.Message.Metadata.Get(serial)] = oncemill.Key{}
		}
	}})
	guard, err := middleware.NewGuard(st, middleware.Config{})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: adaptertest.Patience}, watermill.NopLogger{})
	require.NoError(t, err)
	router.AddMiddleware(guard.Stack)
	router.AddConsumerHandler(consumer, r.topic, r.broker.Subscriber(r.group), func(msg *message.Message) error {
		return r.db.Effect(msg.Context(), string(msg.Payload))
	})
	ended := make(chan error, 1)
	go func() { ended <- router.Run(t.Context()) }()
	testdb.Await(t, "every message is settled", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(settled) == len(notes) || len(ended) > 0
	})
	require.NoError(t, router.Close())
	require.NoError(t, adaptertest.Await(t, ended, "the router to stop"))

	keys := make([]oncemill.Key, len(notes))
	for i := range keys {
		keys[i] = settled[strconv.Itoa(i)]
	}
	return written, keys
}

func TestJavaRepeatsAreAppliedOnce(t *testing.T) {
	t.Parallel()
	eachBroker(t, func(t *testing.T, r *rig) {
		const large = 9007199254740993 // a Java long that a float64 cannot hold
		var notes []note
		var want []oncemill.Key
		bodies := map[string]int{}
		for _, c := range []struct {
			bizID, bizType string
			note           note
		}{
			{"H-1", r.topic, note{Headers: headers{"bizId": "H-1"}, Body: "by header"}},
			{"H-1", "refund", note{Headers: headers{"bizId": "H-1", "bizType": "refund"}, Body: "another type"}},
			{"订单 🫖", r.topic, note{Headers: headers{"bizId": "订单 🫖"}, Body: "not ASCII"}},
			{"9007199254740993", r.topic, note{Headers: headers{"bizId": int64(large)}, Body: "a long"}},
			{"B-1", r.topic, note{Body: `{"sku": "tea", "bizId": "B-1"}`}},
			{"42", r.topic, note{Body: `{"bizId": 42}`}},
			{"42", r.topic, note{Headers: headers{"bizId": "42"}, Body: `{"bizId": 42}`}},
			{"H-2", r.topic, note{Headers: headers{"bizId": "H-2"}, Body: `{"bizId": "B-1"}`}},
		} {
			key := oncemill.Key{Consumer: consumer, BizType: c.bizType, BizID: c.bizID}
			notes, want = append(notes, c.note, c.note), append(want, key, key)
			bodies[c.note.Body] = 1
		}
		_, keys := r.guarded(t, notes...)
		assert.Equal(t, want, keys)
		assert.Equal(t, bodies, r.db.Ledger())
	})
}

// RocketMQ's client gives each send an id of its own, and the other two give none.
func TestJavaRepeatsWithoutABizIDAreNotMerged(t *testing.T) {
	t.Parallel()
	eachBroker(t, func(t *testing.T, r *rig) {
		r.guarded(t, note{Body: "no id"}, note{Body: "no id"})
		if r.service == testenv.RocketMQ {
			assert.Equal(t, map[string]int{"no id": 2}, r.db.Ledger())
			return
		}
		assert.Empty(t, r.db.Ledger())
		assert.Equal(t, 2, r.db.Count("dead_letter"))
	})
}

func TestSpringHeadersGiveTheSameKeyAsBareOnes(t *testing.T) {
	t.Parallel()
	const uuid = "0b0e3f52-7c1d-4a55-9d0c-5a1f6f1c2e11"
	r := newRig(t, testenv.Kafka)
	cases := []struct {
		spring     string
		bizID      any
		onWire, id string
	}{
		{"encodeStrings", "S-1", `"S-1"`, "S-1"},
		{"encodeStrings", `茶 "a\b"`, `"茶 \"a\\b\""`, `茶 "a\b"`},
		{"uuid", uuid, `"` + uuid + `"`, uuid},
		{"default", "S-2", "S-2", "S-2"},
		{"default", 7, "7", "7"},
	}
	var notes []note
	for _, c := range cases {
		notes = append(notes,
			note{Spring: c.spring, Headers: headers{"bizId": c.bizID, "bizType": "pay", "executeTime": 1700000000000}, Body: c.id},
			note{Headers: headers{"bizId": c.id, "bizType": "pay", "executeTime": "1700000000000"}, Body: c.id})
	}
	written, keys := r.guarded(t, append(notes, note{Headers: headers{"bizId": `"S-1"`}, Body: "unannounced"})...)

	applied := []string{"unannounced"}
	for i, c := range cases {
		assert.Equal(t, c.onWire, written[2*i].Headers["bizId"])
		assert.Contains(t, written[2*i].Headers["spring_json_header_types"], `"bizId"`)
		key := oncemill.Key{Consumer: consumer, BizType: "pay", BizID: c.id, ExecuteTime: 1700000000000}
		assert.Equal(t, []oncemill.Key{key, key}, keys[2*i:2*i+2])
		applied = append(applied, c.id)
	}
	assert.Equal(t, `"S-1"`, keys[len(notes)].BizID, "quotes that nobody announced belong to the id")
	assert.Equal(t, testdb.Once(applied...), r.db.Ledger())
}
