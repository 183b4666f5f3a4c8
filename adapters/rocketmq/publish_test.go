package rocketmq_test

import (
	"bytes"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// The client reports these three outcomes with a nil error.
func TestOnlySendOKIsSuccess(t *testing.T) {
	t.Parallel()
	board := newSwitchboard(t)
	broker := target(t).Open(t, via(board.url))
	topic := adaptertest.Topic(t, broker)
	for code, want := range map[int]string{10: "disk flush timed out", 11: "replica is not available", 12: "replica timed out"} {
		board.inject(func(req *remoting.Command) int {
			if req.Code == requestSend || req.Code == requestSendBatch {
				return code
			}
			return 0
		})
		for _, n := range []int{1, 2} {
			err := broker.Publisher().Publish(topic, adaptertest.Numbered(n, 1)...)
			require.ErrorIs(t, err, oncemill.ErrUnavailable)
			require.ErrorContains(t, err, want)
		}
	}
}

func TestOneKeyKeepsItsOrderAcrossBatches(t *testing.T) {
	t.Parallel()
	board := newSwitchboard(t)
	var batches atomic.Int32
	board.inject(func(req *remoting.Command) int {
		if req.Code == requestSendBatch {
			batches.Add(1)
		}
		return 0
	})
	broker := target(t).Open(t, via(board.url))
	topic := adaptertest.Topic(t, broker, group)
	sent := adaptertest.Numbered(30, 1)
	for _, msg := range sent {
		msg.Payload = make([]byte, 200_000)
	}
	require.NoError(t, broker.Publisher().Publish(topic, sent...))
	require.Greater(t, batches.Load(), int32(1), "the messages must span several batches")
	assert.Equal(t, sent.IDs(), adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, group), len(sent)))
}

func TestNothingOvertakesARefusedMessage(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t)
	topic := adaptertest.Topic(t, broker, group)
	sent := adaptertest.Numbered(3, 1)
	sent[1].Payload = make([]byte, 4<<20+1)
	err := broker.Publisher().Publish(topic, sent...)
	require.ErrorIs(t, err, oncemill.ErrTooLarge)
	require.True(t, oncemill.IsPermanent(err))

	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("end", "key-0")))
	assert.Equal(t, []string{"0", "end"}, adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, topic, group), 2))
}

func TestMessagesOfTheStockClient(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t)
	topic := adaptertest.Topic(t, broker, group)
	// Ours goes first, and sets the client's logger before the client has goroutines to read it.
	require.NoError(t, broker.Publisher().Publish(adaptertest.Topic(t, broker), adaptertest.Keyed("a", "k")))

	stock, err := producer.NewDefaultProducer(
		producer.WithNsResolver(primitive.NewPassthroughResolver([]string{nameServerAddr(t)})),
		producer.WithInstanceName(testenv.Name("stock")), producer.WithSendMsgTimeout(adaptertest.Patience))
	require.NoError(t, err)
	require.NoError(t, stock.Start())
	defer func() { assert.NoError(t, stock.Shutdown()) }()
	// Long enough for the client to compress it. The client gets a copy, which it is free to change.
	body := bytes.Repeat([]byte("tea "), 2500)
	native := primitive.NewMessage(topic, bytes.Clone(body)).WithTag("paid").WithKeys([]string{"A-1", "B"}).WithShardingKey("account-7")
	native.WithProperty("bizId", "A-1")
	result, err := stock.SendSync(t.Context(), native)
	require.NoError(t, err)
	stored, err := admin(t).Pull(t.Context(), brokerAddr(t), remoting.Member{Group: groupName(topic)},
		queue(topic, result.MessageQueue.QueueId), result.QueueOffset, 1, adaptertest.Patience)
	require.NoError(t, err)
	require.Len(t, stored.Messages, 1)
	require.NotZero(t, stored.Messages[0].SysFlag&remoting.FlagCompressed, "the client did not compress the body")

	got := adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, group))
	assert.Equal(t, result.MsgID, got.UUID)
	assert.Equal(t, message.Payload(body), got.Payload)
	assert.Equal(t, message.Metadata{"bizId": "A-1", rocketmq.MetadataTag: "paid", rocketmq.MetadataKeys: "A-1 B"}, got.Metadata)
	assert.Equal(t, "account-7", delivery(t, got).Key)
}

func TestWhatTheBrokerStores(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t, with("queues", "1"))
	topic := adaptertest.Topic(t, broker, group)
	msg := message.NewMessage("uuid-1", []byte("body"))
	msg.Metadata = message.Metadata{"bizId": "A-1", "bizType": "order", "key": "account-7", rocketmq.MetadataTag: "paid", rocketmq.MetadataKeys: "tea"}
	require.NoError(t, broker.Publisher().Publish(topic, msg, msg))

	batch, err := admin(t).Pull(t.Context(), brokerAddr(t), remoting.Member{Group: groupName(topic)}, queue(topic, 0), 0, 1, adaptertest.Patience)
	require.NoError(t, err)
	require.Len(t, batch.Messages, 1)
	stored := batch.Messages[0]
	assert.Equal(t, "body", string(stored.Body))
	assert.Subset(t, stored.GetProperties(), map[string]string{
		"_watermill_message_uuid": "uuid-1", "bizId": "A-1", "bizType": "order", "key": "account-7",
		"TAGS": "paid", "KEYS": "A-1 tea", "SHARDING_KEY": "account-7",
	})
	assert.Equal(t, msg.Metadata, adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, group)).Metadata)
}

func TestTheStockClientReadsOurMessages(t *testing.T) {
	t.Parallel()
	broker := target(t).Open(t, with("queues", "1"))
	topic := adaptertest.Topic(t, broker, group)
	msg := message.NewMessage("uuid-1", []byte("body"))
	msg.Metadata = message.Metadata{"bizId": "A-1", "key": "account-7", rocketmq.MetadataTag: "paid"}
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("untagged", "k"), msg))
	line, _ := startChild(t, "stock-consumer", nameServerAddr(t), topic)
	assert.Equal(t, "body bizId=A-1 keys=A-1 sharding=account-7", line)
}
