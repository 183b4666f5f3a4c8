package kafka_test

import (
	"bytes"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// foreignProducer is plain sarama. It writes to partition 0.
func foreignProducer(t *testing.T, target adaptertest.Target, transactional bool) sarama.SyncProducer {
	t.Helper()
	sc := sarama.NewConfig()
	sc.Metadata.Full, sc.Producer.Return.Successes, sc.Producer.Partitioner = false, true, sarama.NewManualPartitioner
	sc.Producer.RequiredAcks = sarama.WaitForAll
	if transactional {
		sc.Producer.Idempotent, sc.Net.MaxOpenRequests = true, 1
		sc.Producer.Transaction.ID, sc.Producer.Transaction.Timeout = testenv.Name("producer"), 5*time.Minute
		sc.Producer.Retry.Max, sc.Metadata.Retry.Max = 100, 100
	}
	producer, err := sarama.NewSyncProducer(addrs(target), sc)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, producer.Close()) })
	return producer
}

// transact writes n records in a transaction, and calls end, which adds a marker.
func transact(t *testing.T, producer sarama.SyncProducer, topic, value string, n int, end func() error) {
	t.Helper()
	require.NoError(t, producer.BeginTxn())
	for range n {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(value)})
		require.NoError(t, err)
	}
	require.NoError(t, end())
}

func TestAbortedRecordsLeaveNoLag(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	broker, group := target.Open(t, onePartition), testenv.Name("group")
	topic, producer := adaptertest.Topic(t, broker), foreignProducer(t, target, true)
	messages := adaptertest.Subscribe(t, broker, topic, group)
	p := &pipeline{target: target, in: topic, group: testenv.Name("group")}
	p.start(t, "a", func(msg *message.Message, _ message.Publisher) error {
		assert.Equal(t, "kept", string(msg.Payload))
		return nil
	})
	awaitEnd := func(end int) {
		awaitCommitted(t, target, topic, group, int64(end))
		p.awaitOutputs(t, end)
	}

	transact(t, producer, topic, "kept", 1, producer.CommitTxn)
	assert.Equal(t, "kept", string(adaptertest.Receive(t, messages).Payload))
	awaitEnd(2)
	transact(t, producer, topic, "aborted", 10, producer.AbortTxn)
	awaitEnd(13)

	// What is passed over does not carry the offset past a message that is not acked.
	transact(t, producer, topic, "kept", 1, producer.CommitTxn)
	transact(t, producer, topic, "aborted", 2, producer.AbortTxn)
	held := adaptertest.Next(t, messages)
	assert.Equal(t, "kept", string(held.Payload))
	p.awaitOutputs(t, 18)
	adaptertest.Silent(t, messages)
	awaitCommitted(t, target, topic, group, 13)
	held.Ack()
	awaitEnd(18)
}

func TestOpenTransactionThatHoldsAPartitionIsNamed(t *testing.T) {
	t.Parallel()
	target, log := sharedTarget(t), &adaptertest.Log{}
	target.Driver = kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Producer.Transaction.Timeout = time.Second }))
	broker := target.Open(t, onePartition, log.Attach)
	topic, producer := adaptertest.Topic(t, broker), foreignProducer(t, target, true)
	transact(t, producer, topic, "open", 1, func() error { return nil })
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("behind", "k")))

	messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
	log.Await(t, "open transaction", topic)
	require.NoError(t, producer.AbortTxn())
	assert.Equal(t, "behind", adaptertest.Receive(t, messages).UUID)
}

// byteCounter counts what a client reads from its sockets.
type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) Dial(network, addr string) (net.Conn, error) {
	conn, err := net.Dial(network, addr)
	if err != nil {
		return nil, err
	}
	return countedConn{conn, c}, nil
}

type countedConn struct {
	net.Conn

	read *byteCounter
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func TestReadAheadIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	// The window's 32 MiB, the read-ahead's 16, and a fetch.
	const records, size, bound = 100, 1_000_000, 60 << 20
	target, read := sharedTarget(t), &byteCounter{}
	broker := target.Open(t, option("partitions", "16"))
	topic := adaptertest.Topic(t, broker)
	payload := bytes.Repeat([]byte("x"), size)
	for i := range records {
		require.NoError(t, broker.Publisher().Publish(topic, message.NewMessage(strconv.Itoa(i), payload)))
	}

	target.Driver = kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Net.Proxy.Enable, sc.Net.Proxy.Dialer = true, read }))
	reader := target.Open(t)
	messages := adaptertest.Subscribe(t, reader, topic, testenv.Name("group"))
	var last int64
	require.Eventually(t, func() bool {
		before := last
		last = read.Load()
		return last > 32*size && last-before < size
	}, adaptertest.Patience, 500*time.Millisecond, "reading to stop")
	assert.Less(t, read.Load(), int64(bound))

	assert.Len(t, adaptertest.FirstArrivals(t, messages, records), records)
	require.NoError(t, reader.Close())
	require.NoError(t, admin(t, target).DeleteTopic(topic))
}

// An interceptor sees each record as it is queued, so it can count what was read ahead.
type unpackedCounter struct{ atomic.Int64 }

func (c *unpackedCounter) OnConsume(rec *sarama.ConsumerMessage) { c.Add(int64(len(rec.Value))) }

func TestReadAheadCountsUnpackedBytes(t *testing.T) {
	t.Parallel()
	const records, size, bound = 100, 1_000_000, 70 << 20
	target, read := sharedTarget(t), &unpackedCounter{}
	target.Driver = kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) {
		sc.Producer.Compression, sc.Consumer.Interceptors = sarama.CompressionZSTD, []sarama.ConsumerInterceptor{read}
	}))
	broker := target.Open(t, onePartition)
	topic, payload := adaptertest.Topic(t, broker), make([]byte, size)
	for i := range records {
		require.NoError(t, broker.Publisher().Publish(topic, message.NewMessage(strconv.Itoa(i), payload)))
	}
	messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
	for acked := range int64(records) {
		msg := adaptertest.Next(t, messages)
		require.Less(t, read.Load()-acked*size, int64(bound))
		msg.Ack()
	}
	assert.EqualValues(t, records*size, read.Load())
}

// A topic's compression.type makes the broker pack each batch, with the code of the Java client.
func TestEveryCodecIsUnpacked(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	for _, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		broker, topic := target.Open(t), topicWith(t, target, "compression.type", codec)
		sent := adaptertest.Numbered(20, 20)
		for _, msg := range sent {
			msg.Payload = bytes.Repeat([]byte(codec+msg.UUID), 8<<10)
		}
		require.NoError(t, broker.Publisher().Publish(topic, sent...))
		messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
		for _, want := range sent {
			require.True(t, want.Equals(adaptertest.Receive(t, messages)), "%s: message %s", codec, want.UUID)
		}
	}
}

func TestRepeatedHeadersAndNullValuesArriveWhole(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	broker := target.Open(t, onePartition)
	topic := adaptertest.Topic(t, broker)
	var headers []sarama.RecordHeader
	for _, h := range [][2]string{{"bizId", "cause"}, {"hop", "a"}, {"hop", "b"}, {"bizId", "own"}, {"hop", "c"}} {
		headers = append(headers, sarama.RecordHeader{Key: []byte(h[0]), Value: []byte(h[1])})
	}
	require.NoError(t, foreignProducer(t, target, false).SendMessages([]*sarama.ProducerMessage{
		{Topic: topic, Headers: headers}, {Topic: topic, Value: sarama.ByteEncoder{}},
	}))

	messages := adaptertest.Subscribe(t, broker, topic, testenv.Name("group"))
	tombstone, empty := adaptertest.Receive(t, messages), adaptertest.Receive(t, messages)
	assert.Equal(t, message.Metadata{"bizId": "own", "bizId#1": "cause", "hop": "c", "hop#1": "a", "hop#2": "b"}, tombstone.Metadata)
	assert.Nil(t, tombstone.Payload)
	assert.Equal(t, message.Payload{}, empty.Payload)
}

func firstNode(t *testing.T, target adaptertest.Target) *sarama.Broker {
	t.Helper()
	node := sarama.NewBroker(addrs(target)[0])
	sc := sarama.NewConfig()
	sc.Version = sarama.V2_8_0_0
	require.NoError(t, node.Open(sc))
	t.Cleanup(func() { _ = node.Close() })
	return node
}

// fetchBlock returns the one batch of partition 0 that holds offset.
func fetchBlock(t *testing.T, target adaptertest.Target, topic string, offset int64) *sarama.FetchResponseBlock {
	t.Helper()
	node, request := firstNode(t, target), &sarama.FetchRequest{Version: 4, MaxBytes: 1}
	defer node.Close()
	request.AddBlock(topic, 0, offset, 1, -1)
	res, err := node.Fetch(request)
	require.NoError(t, err)
	return res.GetBlock(topic, 0)
}

// Compaction leaves a producer's last batch in the log even when it has no record left.
func testEmptyBatch(t *testing.T, target adaptertest.Target) {
	topic := testenv.Name("topic")
	require.NoError(t, admin(t, target).CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1, ConfigEntries: map[string]*string{
		"cleanup.policy": new("compact"), "segment.ms": new("1"), "min.cleanable.dirty.ratio": new("0"),
	}}, false))
	require.NoError(t, target.Open(t).Publisher().Publish(topic, adaptertest.Keyed("replaced", "k")))
	other := target.Open(t)
	require.Eventually(t, func() bool {
		assert.NoError(t, other.Publisher().Publish(topic, adaptertest.Keyed("later", "k")))
		return len(fetchBlock(t, target, topic, 0).RecordsSet) == 0
	}, adaptertest.Patience, 4*poll)

	// With this limit the empty batch comes alone.
	target.Driver = kafka.Driver(kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Consumer.Fetch.Default = 1 }))
	assert.Equal(t, "later", adaptertest.Receive(t, adaptertest.Subscribe(t, target.Open(t), topic, testenv.Name("group"))).UUID)
}
