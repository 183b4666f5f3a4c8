package rabbitmq

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// Spring's BatchingRabbitTemplate joins bodies, each after its length, and
// sends them under the first message's headers and properties.
const (
	batchFormatHeader = "springBatchFormat"
	batchFormat       = "lengthHeader4"
	maxBatchMessages  = 100_000
)

var errIDLostInBatch = errors.New("the message came in a Spring batch, which keeps only the first message's bizId header: " +
	"put the same bizId in each body, or do not batch")

// messages yields what the producer's application sent, which is one message
// or more. What cannot be unpacked is yielded as it came, marked as unreadable.
func (r route) messages(d amqp091.Delivery, log *slog.Logger) iter.Seq[*message.Message] {
	return func(yield func(*message.Message) bool) {
		read := func(part amqp091.Delivery) *message.Message {
			msg := r.unmarshal(part, log)
			r.addProperties(msg.Metadata, d)
			return msg
		}
		plain, bodies, err := unpack(d)
		if err != nil {
			msg := read(d)
			// A marshaler that has changed the body knows its encoding.
			if bytes.Equal(msg.Payload, d.Body) || isBatch(d) {
				wire.MarkUnreadable(msg, err)
			}
			yield(msg)
			return
		}
		idsInBodies := false
		for i, body := range bodies {
			msg := read(partOf(plain, i, body))
			if len(bodies) > 1 && hasIDHeader(d.Headers) {
				// A body's id can stand in for the lost header only if the two agree in the first message.
				if inBody := givenID(nil, msg.Payload); i == 0 {
					idsInBodies = inBody != "" && inBody == givenID(msg.Metadata, nil)
				} else if !idsInBodies || inBody == "" {
					wire.MarkUnreadable(msg, errIDLostInBatch)
				}
			}
			if !yield(msg) {
				return
			}
		}
	}
}

// unmarshal never fails: a message that cannot be read would block the queue or
// be lost, whereas a handler can park it.
func (r route) unmarshal(d amqp091.Delivery, log *slog.Logger) *message.Message {
	msg, err := r.cfg.Marshaler.Unmarshal(d)
	if err != nil || msg == nil {
		log.Warn("the marshaler refused a message, which is delivered as it came", "error", err)
		return decode(d)
	}
	if msg.Metadata == nil {
		msg.Metadata = message.Metadata{}
	}
	return msg
}

// unpack returns the bodies in d, and d without what said that they were packed.
func unpack(d amqp091.Delivery) (plain amqp091.Delivery, bodies [][]byte, err error) {
	plain = d
	if plain.Body, plain.ContentEncoding, err = decompress(d.Body, d.ContentEncoding); err != nil {
		return d, nil, err
	}
	bodies = [][]byte{plain.Body}
	if isBatch(d) {
		if bodies, err = splitBatch(plain.Body, headerText(d.Headers[batchFormatHeader])); err != nil {
			return d, nil, fmt.Errorf("cannot split the Spring batch: %w", err)
		}
	}
	// If a handler passed these on, the next consumer would unpack a plain body.
	if isBatch(d) || plain.ContentEncoding != d.ContentEncoding {
		plain.Headers = maps.Clone(d.Headers)
		for _, name := range []string{batchFormatHeader, "amqp_batchSize", "springAutoDecompress"} {
			delete(plain.Headers, name)
		}
	}
	return plain, bodies, nil
}

// isBatch is false for a replayed dead letter, which must arrive as the one
// message that was kept.
func isBatch(d amqp091.Delivery) bool {
	return d.Headers[batchFormatHeader] != nil && d.Headers[wire.MetadataReplay] == nil
}

func splitBatch(batch []byte, format string) (bodies [][]byte, err error) {
	const lengthBytes = 4
	if format != batchFormat {
		return nil, fmt.Errorf("its format %.60q is not %s", format, batchFormat)
	}
	for len(batch) > 0 || len(bodies) == 0 {
		if len(batch) < lengthBytes || uint64(binary.BigEndian.Uint32(batch)) > uint64(len(batch)-lengthBytes) {
			return nil, fmt.Errorf("message %d is cut short", len(bodies)+1)
		}
		if len(bodies) == maxBatchMessages {
			return nil, fmt.Errorf("it holds more than %d messages", maxBatchMessages)
		}
		end := lengthBytes + int(binary.BigEndian.Uint32(batch))
		bodies, batch = append(bodies, batch[lengthBytes:end:end]), batch[end:]
	}
	return bodies, nil
}

// partOf returns the i-th message of a delivery. The delivery's ids are the first
// message's, and the guard would take a later one that had them for its repeat.
func partOf(d amqp091.Delivery, i int, body []byte) amqp091.Delivery {
	if d.Body = body; i == 0 {
		return d
	}
	suffix := "#" + strconv.Itoa(i)
	if d.MessageId != "" {
		d.MessageId += suffix
	}
	d.Headers = maps.Clone(d.Headers)
	if id := headerText(d.Headers[uuidHeader]); id != "" {
		d.Headers[uuidHeader] = id + suffix
	}
	maps.DeleteFunc(d.Headers, func(name string, _ any) bool { return strings.EqualFold(name, oncemill.MetadataBizID) })
	return d
}

func hasIDHeader(headers amqp091.Table) bool {
	for name, value := range headers {
		if strings.EqualFold(name, oncemill.MetadataBizID) && headerText(value) != "" {
			return true
		}
	}
	return false
}

// givenID returns the bizId that the guard would find, or "".
func givenID(md message.Metadata, payload []byte) string {
	found, _ := identity.Given(&message.Message{Metadata: md, Payload: payload})
	return found.ID
}
