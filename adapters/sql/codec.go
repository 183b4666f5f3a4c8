package sql

import (
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
)

// What the stock columns cannot hold travels percent-encoded in the metadata,
// under these names. An ordinary message has none of them.
const (
	// escapedUUID holds a UUID that does not fit VARCHAR(36).
	escapedUUID = "_oncemill_uuid"
	// escapedPairs holds, as a URL query, the pairs that JSON would change.
	escapedPairs = "_oncemill_escaped"
	// foreignMetadata is given the text of a metadata column that is not an object.
	foreignMetadata = "_oncemill_metadata"
)

// MySQL refuses a JSON key of 64 KiB.
const maxPlainKeyBytes = 32 << 10

var plainUUID = regexp.MustCompile(`^[ -~]{0,36}$`)

func plainText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// encode returns msg as the stock INSERT can store it without loss.
func encode(msg *message.Message) *message.Message {
	stored := &message.Message{UUID: msg.UUID, Payload: msg.Payload, Metadata: make(message.Metadata, len(msg.Metadata))}
	if !plainUUID.MatchString(msg.UUID) {
		stored.UUID = digest(msg.UUID)
		stored.Metadata[escapedUUID] = url.QueryEscape(msg.UUID)
	}
	escaped := url.Values{}
	for key, value := range msg.Metadata {
		if key == escapedUUID || key == escapedPairs || len(key) > maxPlainKeyBytes || !plainText(key) || !plainText(value) {
			escaped.Set(key, value)
		} else {
			stored.Metadata[key] = value
		}
	}
	if len(escaped) > 0 {
		stored.Metadata[escapedPairs] = escaped.Encode()
	}
	return stored
}

// decode never fails: a row that could not be delivered would stop its topic.
func decode(uuid string, payload, metadata []byte) *message.Message {
	msg := message.NewMessage(uuid, payload)
	var fields map[string]json.RawMessage
	if len(metadata) > 0 && json.Unmarshal(metadata, &fields) != nil {
		msg.Metadata[foreignMetadata] = string(metadata)
	}
	for key, raw := range fields {
		var value string
		if json.Unmarshal(raw, &value) != nil {
			value = string(raw)
		}
		msg.Metadata[key] = value
	}

	if text, ok := msg.Metadata[escapedUUID]; ok {
		// A stock subscriber may have copied the name onto another message.
		if original, err := url.QueryUnescape(text); err == nil && digest(original) == uuid {
			msg.UUID = original
			delete(msg.Metadata, escapedUUID)
		}
	}
	if pairs, ok := unescapePairs(msg.Metadata[escapedPairs]); ok {
		delete(msg.Metadata, escapedPairs)
		maps.Copy(msg.Metadata, pairs)
	}
	return msg
}

// unescapePairs is url.ParseQuery without its limit on the number of pairs.
func unescapePairs(text string) (map[string]string, bool) {
	if text == "" {
		return nil, false
	}
	pairs := map[string]string{}
	for pair := range strings.SplitSeq(text, "&") {
		key, value, found := strings.Cut(pair, "=")
		key, keyErr := url.QueryUnescape(key)
		value, valueErr := url.QueryUnescape(value)
		if !found || keyErr != nil || valueErr != nil {
			return nil, false
		}
		pairs[key] = value
	}
	return pairs, true
}
