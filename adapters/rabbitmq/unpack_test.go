package rabbitmq_test

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/wire"
)

// compressed writes to memory, which cannot fail.
func compressed(format string, body []byte) []byte {
	var out bytes.Buffer
	var w io.Writer
	var end io.Closer
	switch format {
	case "gzip":
		z := gzip.NewWriter(&out)
		w, end = z, z
	case "deflate":
		z := zlib.NewWriter(&out)
		w, end = z, z
	default:
		z := zip.NewWriter(&out)
		w, _ = z.Create("amqp")
		end = z
	}
	_, _ = w.Write(body)
	_ = end.Close()
	return out.Bytes()
}

func springBatch(id string, headers amqp091.Table, bodies ...string) amqp091.Publishing {
	p := amqp091.Publishing{MessageId: id, Headers: amqp091.Table{"springBatchFormat": "lengthHeader4", "amqp_batchSize": len(bodies)}}
	for name, value := range headers {
		p.Headers[name] = value
	}
	for _, body := range bodies {
		p.Body = append(binary.BigEndian.AppendUint32(p.Body, uint32(len(body))), body...)
	}
	return p
}

func TestBodiesAreUnpackedOrMarked(t *testing.T) {
	t.Parallel()
	target := shared(t)
	broker := target.Open(t)
	topic := adaptertest.Topic(t, broker, "g")
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	order, binaryBody := []byte(`{"bizId":"A-1"}`), []byte{0x1b, 0xff, 0}
	gzipped, largest := compressed("gzip", order), make([]byte, wire.MaxUnpackedBytes)
	// Gzip streams can be joined, which is quicker than compressing it all.
	gzippedLargest := bytes.Repeat(compressed("gzip", largest[:len(largest)/64]), 64)
	for _, c := range []struct {
		encoding   string
		body, want []byte
		unreadable string
	}{
		{encoding: "gzip", body: gzipped, want: order},
		{encoding: "GZIP", body: gzipped, want: order},
		{encoding: "gzip:UTF-8", body: gzipped, want: order},
		{encoding: "gzip, UTF-8", body: gzipped, want: order},
		{encoding: "UTF-8, gzip", body: gzipped, want: order},
		{encoding: "deflate", body: compressed("deflate", order), want: order},
		{encoding: "zip, gzip, UTF-8", body: compressed("zip", gzipped), want: order},
		{encoding: "gzip", body: gzippedLargest, want: largest},
		{encoding: "gzip", body: order, want: order},
		{encoding: "whatever", body: order, want: order},
		{encoding: "GBK", body: binaryBody, want: binaryBody},
		{encoding: "binary", body: binaryBody, want: binaryBody},
		{encoding: "br", body: binaryBody, unreadable: `"br" is not known`},
		{encoding: "gzip", body: gzipped[:len(gzipped)-3], unreadable: "cannot undo content_encoding gzip"},
		{encoding: "gzip", body: slices.Concat(gzippedLargest, gzipped), unreadable: "more than 16777216 bytes"},
	} {
		publishRaw(t, target.URL, topic, "", amqp091.Publishing{ContentEncoding: c.encoding, Body: c.body})
		msg := adaptertest.Receive(t, messages)
		if c.unreadable == "" {
			assert.NotContains(t, msg.Metadata, wire.MetadataUnreadable, c.encoding)
		} else {
			c.want = c.body
			assert.Contains(t, msg.Metadata[wire.MetadataUnreadable], c.unreadable)
		}
		assert.True(t, bytes.Equal(c.want, msg.Payload), "the payload for %q", c.encoding)
		assert.Equal(t, c.encoding, msg.Metadata["amqpContentEncoding"])
	}
}

// reversing is a user's marshaler that knows an encoding of its own.
type reversing struct{ amqp.DefaultMarshaler }

func (reversing) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	body := slices.Clone(d.Body)
	if d.ContentEncoding != "" {
		slices.Reverse(body)
	}
	return message.NewMessage(d.MessageId, body), nil
}

func TestAMarshalerCanUndoAnotherEncoding(t *testing.T) {
	t.Parallel()
	target := shared(t, rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) { cfg.Marshaler = reversing{} }))
	broker := target.Open(t)
	topic := adaptertest.Topic(t, broker, "g")
	publishRaw(t, target.URL, topic, "",
		amqp091.Publishing{ContentEncoding: "reversed", Body: []byte("aet")},
		amqp091.Publishing{ContentEncoding: "gzip", Body: compressed("gzip", []byte("tea"))})
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	for range 2 {
		msg := adaptertest.Receive(t, messages)
		assert.Equal(t, "tea", string(msg.Payload))
		assert.NotContains(t, msg.Metadata, wire.MetadataUnreadable)
	}
}

func TestASpringBatchIsAckedWithItsLastMessage(t *testing.T) {
	t.Parallel()
	target := shared(t)
	broker := target.Open(t, func(cfg *adapters.Config) { cfg.MaxInFlight = 2 })
	topic := adaptertest.Topic(t, broker, "g")
	bodies := strings.Fields("a b c d e")
	batch := springBatch("m", amqp091.Table{"key": "k"}, bodies...)
	batch.ContentEncoding, batch.Body = "gzip", compressed("gzip", batch.Body)
	publishRaw(t, target.URL, topic, "", batch)

	for _, ackLast := range []bool{false, true} {
		sub := broker.Subscriber("g")
		messages, err := sub.Subscribe(t.Context(), topic)
		require.NoError(t, err)
		for i, body := range bodies {
			msg := adaptertest.Next(t, messages)
			require.Equal(t, body, string(msg.Payload))
			assert.Equal(t, strings.TrimSuffix("m#"+strconv.Itoa(i), "#0"), msg.UUID)
			assert.NotContains(t, msg.Metadata, "springBatchFormat")
			if ackLast || i < len(bodies)-1 {
				msg.Ack()
			} else {
				adaptertest.NackOnClosing(msg)
			}
		}
		require.NoError(t, sub.Close())
	}
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("next", "k")))
	assert.Equal(t, "next", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, "g")).UUID)
}

func TestTheEventTypeIsTheSameOnEveryWay(t *testing.T) {
	t.Parallel()
	target := shared(t)
	broker, ch := target.Open(t), rawChannel(t, target.URL)
	topic := adaptertest.Topic(t, broker, "g")
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	routingKey := func() string { return adaptertest.Receive(t, messages).Metadata[wire.MetadataAMQPRoutingKey] }

	publishRaw(t, target.URL, topic, "PAID", amqp091.Publishing{Type: "paid", ContentType: "text/plain", CorrelationId: "c-1"})
	first := adaptertest.Receive(t, messages)
	want := message.Metadata{"amqpRoutingKey": "PAID", "amqpType": "paid", "amqpContentType": "text/plain", "amqpCorrelationId": "c-1"}
	assert.Equal(t, want, first.Metadata)
	require.NoError(t, broker.Publisher().Publish(topic, first.Copy()))
	assert.Equal(t, want, adaptertest.Receive(t, messages).Metadata, "published again, as a replay is")

	publishRaw(t, target.URL, topic, "REFUNDED", amqp091.Publishing{Headers: amqp091.Table{wire.MetadataAMQPRoutingKey: "PAID"}})
	assert.Equal(t, "REFUNDED", routingKey(), "a new message with an old one's headers")

	// The usual way to retry later: a queue that dead-letters to the topic under a key of its own.
	retry, err := ch.QueueDeclare("", false, true, true, false,
		amqp091.Table{"x-message-ttl": 0, "x-dead-letter-exchange": topic, "x-dead-letter-routing-key": "retried"})
	require.NoError(t, err)
	require.NoError(t, ch.ExchangeDeclare(topic+"-retry", "fanout", false, true, false, false, nil))
	require.NoError(t, ch.QueueBind(retry.Name, "", topic+"-retry", false, nil))
	publishRaw(t, target.URL, topic+"-retry", "PAID", amqp091.Publishing{})
	assert.Equal(t, "PAID", routingKey(), "dead-lettered")

	recovered := amqp091.Publishing{Headers: amqp091.Table{"x-original-exchange": topic, "x-original-routingKey": "PAID"}}
	publishRaw(t, target.URL, "", topic+":g", recovered)
	assert.Equal(t, "PAID", routingKey(), "moved back from Spring's error queue")

	for _, address := range [][2]string{{topic, ""}, {topic, topic}, {"", topic + ":g"}} {
		publishRaw(t, target.URL, address[0], address[1], amqp091.Publishing{})
		assert.Empty(t, routingKey(), "only an address: %q", address)
	}
}
