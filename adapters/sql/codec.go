package sql

import (
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/wire"
)

// What the stock columns cannot hold travels percent-encoded in the metadata,
// under these names. An ordinary message has none of them.
const (
	// escapedUUID holds a UUID that does not fit VARCHAR(36).
	escapedUUID = wire.MetadataEscapedUUID
	// escapedPairs holds, as a URL query, the pairs that JSON would change.
	escapedPairs = wire.MetadataEscaped
	// foreignMetadata is given the text of a metadata column that is not an object.
	foreignMetadata = "_oncemill_metadata"
)

// MySQL refuses a JSON key of 64 KiB.
const maxPlainKeyBytes = 32 << 10

var plainUUID = regexp.MustCompile(`^[ -~]{0,36}$`)

func plainText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// storable reports whether the JSON column gives a pair back unchanged.
func storable(name, value string) bool {
	return name != escapedUUID && name != escapedPairs && len(name) <= maxPlainKeyBytes && plainText(name) && plainText(value)
}

// encode returns msg as the stock INSERT can store it without loss.
func encode(msg *message.Message) *message.Message {
	stored := &message.Message{UUID: msg.UUID, Payload: msg.Payload, Metadata: make(message.Metadata, len(msg.Metadata))}
	if !plainUUID.MatchString(msg.UUID) {
		stored.UUID = digest(msg.UUID)
		stored.Metadata[escapedUUID] = url.QueryEscape(msg.UUID)
	}
	wire.EscapeMetadata(stored.Metadata, msg.Metadata, storable)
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
	if pairs, ok := wire.UnescapeMetadata(msg.Metadata[escapedPairs]); ok {
		delete(msg.Metadata, escapedPairs)
		maps.Copy(msg.Metadata, pairs)
	}
	return msg
}
