package middleware

import (
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

// Extractor finds a message's bizId, or returns "" if it has none. It must give
// every repeat of a message the same id, and must not change the message.
type Extractor func(msg *message.Message) (string, error)

// DefaultID takes the bizId header, else the JSON payload's top-level bizId
// field, else either of them in another letter case, such as BizID, else the
// message's UUID.
func DefaultID() Extractor { return identity.Default }

// FirstOf tries extractors in order until one finds an id or fails.
func FirstOf(extractors ...Extractor) Extractor {
	extractors = slices.Clone(extractors)
	return func(msg *message.Message) (string, error) {
		for _, extract := range extractors {
			if id, err := extract(msg); id != "" || err != nil {
				return id, err
			}
		}
		return "", nil
	}
}

// FromHeader takes the metadata value of that name.
func FromHeader(name string) Extractor {
	return func(msg *message.Message) (string, error) { return wire.Header(msg.Metadata, name), nil }
}

// FromUUID takes the message's UUID. It catches the broker's repeats, but not
// a producer that builds the message again.
func FromUUID() Extractor {
	return func(msg *message.Message) (string, error) { return transportID(msg, msg.UUID), nil }
}

// FromBrokerKey takes the key of the message's [oncemill.Delivery]. Use it only
// where no two operations of one type share a key.
func FromBrokerKey() Extractor {
	return func(msg *message.Message) (string, error) {
		d, _ := oncemill.DeliveryFrom(msg.Context())
		return d.Key, nil
	}
}

// FromOffset takes "topic/partition/offset" from the message's [oncemill.Delivery].
// It catches redeliveries, but not a message that was published twice. If the topic
// is deleted and made again, new messages get the keys of old ones, and are mismatches.
func FromOffset() Extractor {
	return func(msg *message.Message) (string, error) {
		d, ok := oncemill.DeliveryFrom(msg.Context())
		if !ok || d.Offset < 0 {
			return "", nil
		}
		return transportID(msg, d.Topic+"/"+d.Partition+"/"+strconv.FormatInt(d.Offset, 10)), nil
	}
}

func transportID(msg *message.Message, id string) string {
	return identity.Report(msg, identity.Found{ID: id, Source: identity.Transport})
}

// FromJSON takes a field of a JSON payload: FromJSON("order", "id") reads
// {"order": {"id": 7}}. The field must be a string or a plain integer, and 7 is
// the same id as "7". Any other value is a permanent error, because it has no
// single spelling. So is a payload nested over 10,000 deep. A payload that is not
// JSON has no id. Names match only in the letter case given.
func FromJSON(field string, nested ...string) Extractor {
	path := append([]string{field}, nested...)
	return func(msg *message.Message) (string, error) { return identity.FromJSON(msg.Payload, path) }
}
