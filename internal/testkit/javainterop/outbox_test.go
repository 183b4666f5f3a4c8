package javainterop_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
)

// relay commits msgs to the outbox, and runs a relay until the test ends.
func (r *rig) relay(t *testing.T, msgs ...*message.Message) {
	t.Helper()
	box := adaptertest.Enqueue(t, r.db, r.db.Store(store.Config{}), r.topic, msgs...)
	adaptertest.RunRelay(t, box, r.broker.Publisher(), outbox.RelayConfig{})
}

func outgoing(body string, md message.Metadata) *message.Message {
	msg := message.NewMessage(testenv.Name("uuid"), []byte(body))
	msg.Metadata = md
	return msg
}

func TestJavaSeesOurBizIDAndKey(t *testing.T) {
	t.Parallel()
	eachBroker(t, func(t *testing.T, r *rig) {
		bare := outgoing("nothing given", message.Metadata{})
		want := map[string]headers{
			"all given":     {"bizId": "A-1", "bizType": "pay", "key": "customer:42"},
			"only an id, 茶": {"bizId": "订单🫖", "bizType": r.topic, "key": "订单🫖"},
			"nothing given": {"bizId": bare.UUID, "bizType": r.topic, "key": bare.UUID},
		}
		r.relay(t, bare,
			outgoing("all given", message.Metadata{"bizId": "A-1", "bizType": "pay", "key": "customer:42"}),
			outgoing("only an id, 茶", message.Metadata{"bizId": "订单🫖"}))

		got := r.javaReceives(t, len(want))
		for body, identity := range want {
			assert.Subset(t, got[body].Headers, identity, body)
			switch r.service {
			case testenv.Kafka:
				assert.Equal(t, identity["key"], got[body].Key, "the record key")
			case testenv.RocketMQ:
				assert.Equal(t, identity["bizId"], got[body].Key, "KEYS")
				assert.Equal(t, identity["key"], got[body].Headers["SHARDING_KEY"])
			}
		}
	})
}

func TestAKeyHasOneKafkaPartitionInBothLanguages(t *testing.T) {
	t.Parallel()
	const partitions = 7
	r := newRig(t, testenv.Kafka, func(cfg *adapters.Config) {
		cfg.Options = map[string]string{"partitions": strconv.Itoa(partitions)}
	})
	// murmur2 treats each length modulo 4 differently, and Java's bytes are signed.
	keys := []string{"茶", "é", "🫖", "订单-1", strings.Repeat("k", 255)}
	for i := range 60 {
		keys = append(keys, strings.Repeat("o", i%8)+strconv.Itoa(i))
	}
	var theirs []note
	var ours []*message.Message
	for _, key := range keys {
		theirs = append(theirs, note{Key: key, Body: "java " + key})
		ours = append(ours, outgoing("go "+key, message.Metadata{"key": key}))
	}
	r.javaSends(t, theirs...)
	r.relay(t, ours...)

	got, used := r.javaReceives(t, 2*len(keys)), map[int]bool{}
	for _, key := range keys {
		assert.Equal(t, key, got["go "+key].Key)
		assert.Equal(t, got["java "+key].Partition, got["go "+key].Partition, key)
		used[got["java "+key].Partition] = true
	}
	assert.Len(t, used, partitions)
}
