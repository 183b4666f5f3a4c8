package middleware

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/tidwall/gjson"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// Extractor finds a message's bizId, or returns "" if it has none. It must give
// every repeat of a message the same id, and must not change the message.
type Extractor func(msg *message.Message) (string, error)

// DefaultID takes the bizId header, else the JSON payload's top-level bizId
// field, else the message's UUID.
func DefaultID() Extractor {
	return FirstOf(FromHeader(oncemill.MetadataBizID), FromJSON(oncemill.MetadataBizID), FromUUID())
}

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
	return func(msg *message.Message) (string, error) { return msg.UUID, nil }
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
// It catches redeliveries, but not a message that was published twice, and it
// mistakes new messages for old ones if the topic is deleted and made again.
func FromOffset() Extractor {
	return func(msg *message.Message) (string, error) {
		d, ok := oncemill.DeliveryFrom(msg.Context())
		if !ok || d.Offset < 0 {
			return "", nil
		}
		return d.Topic + "/" + d.Partition + "/" + strconv.FormatInt(d.Offset, 10), nil
	}
}

// FromJSON takes a field of a JSON payload: FromJSON("order", "id") reads
// {"order": {"id": 7}}. The field must be a string or a plain integer, and 7 is
// the same id as "7". Any other value is a permanent error, because it has no
// single spelling. A payload that is not JSON has no id.
func FromJSON(field string, nested ...string) Extractor {
	path := append([]string{field}, nested...)
	return func(msg *message.Message) (string, error) {
		id, problem := jsonID(bytes.TrimPrefix(msg.Payload, []byte("\uFEFF")), path)
		if problem != "" {
			return "", oncemill.Permanent(fmt.Errorf("%w: JSON field %s %s", oncemill.ErrInvalidKey, strings.Join(path, "."), problem))
		}
		return id, nil
	}
}

var plainInteger = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)

func jsonID(payload []byte, path []string) (id, problem string) {
	if !json.Valid(payload) {
		return "", ""
	}
	value := gjson.ParseBytes(payload)
	for _, name := range path {
		if !value.IsObject() {
			return "", ""
		}
		matches := 0
		value.ForEach(func(key, member gjson.Result) bool {
			if key.Str == name {
				matches, value = matches+1, member
			}
			return true
		})
		switch {
		case matches == 0:
			return "", ""
		case matches > 1:
			return "", "appears more than once, and readers disagree on which counts"
		}
	}
	switch {
	case plainInteger.MatchString(value.Raw):
		return value.Raw, ""
	case value.Type != gjson.String || json.Unmarshal([]byte(value.Raw), &id) != nil:
		return "", fmt.Sprintf("is %.40q, not a string or a plain integer", value.Raw)
	case id == "":
		return "", "is empty"
	case strings.ContainsRune(id, utf8.RuneError):
		return "", "holds U+FFFD, a lone surrogate or invalid UTF-8, which all decode alike"
	}
	return id, ""
}
