package rabbitmq

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
)

const (
	uuidHeader          = amqp.DefaultMessageUUIDHeaderKey
	deliveryCountHeader = "x-delivery-count"
	acquiredCountHeader = "x-acquired-count"
	// escapePrefix goes before a metadata name that means something as a header.
	escapePrefix = "_oncemill_"
)

func needsEscape(name string) bool {
	switch name {
	case "CC", "BCC", "x-death", deliveryCountHeader, acquiredCountHeader, uuidHeader:
		return true
	}
	rest, prefixed := strings.CutPrefix(name, escapePrefix)
	return prefixed && needsEscape(rest)
}

// marshaler writes watermill-amqp's format, and reads any AMQP message.
type marshaler struct{}

func (marshaler) Marshal(msg *message.Message) (amqp091.Publishing, error) {
	safe := &message.Message{UUID: msg.UUID, Payload: msg.Payload, Metadata: make(message.Metadata, len(msg.Metadata))}
	for name, value := range msg.Metadata {
		if needsEscape(name) {
			name = escapePrefix + name
		}
		safe.Metadata[name] = value
	}
	p, err := amqp.DefaultMarshaler{}.Marshal(safe)
	if len(msg.UUID) <= maxShortString {
		p.MessageId = msg.UUID
	}
	return p, err
}

func (marshaler) Unmarshal(d amqp091.Delivery) (*message.Message, error) { return decode(d), nil }

func decode(d amqp091.Delivery) *message.Message {
	msg := message.NewMessage(cmp.Or(headerText(d.Headers[uuidHeader]), d.MessageId), d.Body)
	for name, value := range d.Headers {
		if name == uuidHeader {
			continue
		}
		if original, escaped := strings.CutPrefix(name, escapePrefix); escaped && needsEscape(original) {
			// What the broker says about this delivery beats a copy from an earlier one.
			if _, fresher := d.Headers[original]; fresher && strings.HasPrefix(original, "x-") {
				continue
			}
			name = original
		}
		msg.Metadata[name] = headerText(value)
	}
	return msg
}

// headerText renders a header of any type. An id sent as an integer must equal
// the same id sent as text, so numbers are plain decimals.
func headerText(value any) string {
	switch v := plain(value).(type) {
	case nil:
		return ""
	case string:
		return v
	case []any, map[string]any:
		text, _ := json.Marshal(v) // plain leaves nothing that JSON cannot hold
		return string(text)
	default:
		return fmt.Sprint(v)
	}
}

// plain turns an AMQP field into a value that JSON can hold.
func plain(value any) any {
	switch v := value.(type) {
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case float32:
		return number(float64(v), 32)
	case float64:
		return number(v, 64)
	case amqp091.Decimal:
		unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return json.Number(new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), unit).FloatString(int(v.Scale)))
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = plain(item)
		}
		return list
	case amqp091.Table:
		table := make(map[string]any, len(v))
		for name, item := range v {
			table[name] = plain(item)
		}
		return table
	}
	return value
}

func number(f float64, bits int) any {
	text := strconv.FormatFloat(f, 'f', -1, bits)
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return text
	}
	return json.Number(text)
}

// deliveryCount counts this delivery and the earlier ones that the queue reports.
func deliveryCount(d amqp091.Delivery) int {
	if !d.Redelivered {
		return 1
	}
	earlier := 1
	for _, name := range []string{deliveryCountHeader, acquiredCountHeader} {
		if n, err := strconv.ParseInt(headerText(d.Headers[name]), 10, 31); err == nil {
			earlier = max(earlier, int(n))
		}
	}
	return earlier + 1
}
