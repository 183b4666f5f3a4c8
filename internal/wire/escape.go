package wire

import (
	"net/url"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Metadata may be any bytes, but RocketMQ's properties and the SQL adapter's JSON
// column take only some text. Both adapters send what they can as it is, so that
// other clients can read it, and percent-encode the rest under the names below.
//
// Our own tables have no such readers to serve, and use [EncodeMetadata]. Both
// forms are in stored messages, so neither can change.
const (
	// MetadataEscaped carries, as a URL query, the pairs that cannot travel as they are.
	MetadataEscaped = "_oncemill_escaped"
	// MetadataEscapedUUID carries a UUID that cannot travel as it is.
	MetadataEscapedUUID = "_oncemill_uuid"
)

// EscapeMetadata copies md into out. The pairs that travels refuses go together
// under [MetadataEscaped]. travels must refuse the two names above.
func EscapeMetadata(out map[string]string, md message.Metadata, travels func(name, value string) bool) {
	escaped := url.Values{}
	for name, value := range md {
		if travels(name, value) {
			out[name] = value
		} else {
			escaped.Set(name, value)
		}
	}
	if len(escaped) > 0 {
		out[MetadataEscaped] = escaped.Encode()
	}
}

// UnescapeMetadata reads the value of [MetadataEscaped], and reports false if it is
// empty or any pair is malformed. Unlike url.ParseQuery, it takes any number of pairs.
func UnescapeMetadata(text string) (message.Metadata, bool) {
	if text == "" {
		return nil, false
	}
	md := message.Metadata{}
	for pair := range strings.SplitSeq(text, "&") {
		name, value, found := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if !found || nameErr != nil || valueErr != nil {
			return nil, false
		}
		md[name] = value
	}
	return md, true
}
