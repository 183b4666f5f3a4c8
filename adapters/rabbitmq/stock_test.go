package rabbitmq_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// stock returns watermill-amqp's own publisher and subscriber, with its
// defaults. The subscriber has a queue of its own on topic.
func stock(t *testing.T, url, topic string) (*amqp.Publisher, *amqp.Subscriber) {
	cfg := amqp.NewDurablePubSubConfig(url, amqp.GenerateQueueNameTopicNameWithSuffix("stock"))
	conn, err := amqp.NewConnection(cfg.Connection, nil)
	require.NoError(t, err)
	pub, err := amqp.NewPublisherWithConnection(cfg, watermill.NopLogger{}, conn)
	require.NoError(t, err)
	sub, err := amqp.NewSubscriberWithConnection(cfg, watermill.NopLogger{}, conn)
	require.NoError(t, err)
	require.NoError(t, sub.SubscribeInitialize(topic))
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(pub.Close(), conn.Close()))
		ch := rawChannel(t, url)
		_, err := ch.QueueDelete(topic+"_stock", false, false, false)
		assert.NoError(t, errors.Join(err, ch.ExchangeDelete(topic, false, false)))
	})
	return pub, sub
}

func TestStockPackageAndAdapterReadEachOther(t *testing.T) {
	target := shared(t)
	broker := target.Open(t)
	topic := adaptertest.Topic(t, broker, "g")
	stockPub, stockSub := stock(t, target.URL, topic)
	defer stockSub.Close()
	theirs, err := stockSub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	ours := adaptertest.Subscribe(t, broker, topic, "g")

	for name, pub := range map[string]message.Publisher{"adapter": broker.Publisher(), "stock": stockPub} {
		sent := message.NewMessage("from "+name, []byte{0, 1, 0xff})
		sent.Metadata = message.Metadata{"bizId": "A-1", "bizType": "order", "key": "k", "empty": ""}
		require.NoError(t, pub.Publish(topic, sent))
		for _, messages := range []<-chan *message.Message{ours, theirs} {
			got := adaptertest.Receive(t, messages)
			assert.Equal(t, sent.UUID, got.UUID)
			assert.Equal(t, sent.Payload, got.Payload)
			assert.Equal(t, sent.Metadata, got.Metadata)
		}
	}
}

// Each message is sent twice, and its handler fails once after writing.
func TestGuardBehindTheStockSubscriber(t *testing.T) {
	url := testenv.URL(t, testenv.RabbitMQ)
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		topic := testenv.Name("topic")
		pub, sub := stock(t, url, topic)
		sent := adaptertest.Numbered(20, 20)
		for range 2 {
			require.NoError(t, pub.Publish(topic, sent...))
		}
		require.NoError(t, pub.Publish(topic, adaptertest.Keyed("last", "k")))

		var failed sync.Map
		adaptertest.RunGuarded(t, db, sub, topic, func(msg *message.Message) error {
			if _, again := failed.LoadOrStore(msg.UUID, true); !again {
				return errors.New("the first try fails")
			}
			return nil
		})
		adaptertest.AwaitEffect(t, db, "last")
		assert.Equal(t, testdb.Once(append(sent.IDs(), "last")...), db.Ledger())
	})
}
