package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
)

// EncodeMetadata returns the stored form of metadata: a JSON object of strings
// or, since JSON cannot hold other bytes, a JSON array of base64 [name, value]
// pairs when any is not UTF-8.
func EncodeMetadata(md message.Metadata) []byte {
	var form any = map[string]string(md)
	if !allUTF8(md) {
		pairs := make([][2][]byte, 0, len(md))
		for name, value := range md {
			pairs = append(pairs, [2][]byte{[]byte(name), []byte(value)})
		}
		form = pairs
	} else if len(md) == 0 {
		return []byte("{}")
	}
	encoded, _ := json.Marshal(form) // strings and bytes always encode
	return encoded
}

func allUTF8(md message.Metadata) bool {
	for name, value := range md {
		if !utf8.ValidString(name) || !utf8.ValidString(value) {
			return false
		}
	}
	return true
}

// erasedMark begins the metadata of a dead letter whose content was erased. It is not JSON,
// so a build that knows no erasing also refuses to replay the empty letter.
const erasedMark = "erased "

// ErrErased is for a dead letter whose content was erased.
var ErrErased = errors.New("its content was erased, so it can only be discarded")

// EncodeErased is [EncodeMetadata] for the headers that an erased letter keeps.
// [DecodeMetadata] returns them together with [ErrErased].
func EncodeErased(md message.Metadata) []byte {
	return append([]byte(erasedMark), EncodeMetadata(md)...)
}

// DecodeMetadata reads the stored form, which another program may have
// written. The map is never nil.
func DecodeMetadata(stored []byte) (message.Metadata, error) {
	if rest, erased := bytes.CutPrefix(stored, []byte(erasedMark)); erased {
		md, _ := DecodeMetadata(rest)
		return md, ErrErased
	}
	md := message.Metadata{}
	var err error
	switch stored = bytes.TrimSpace(stored); {
	case len(stored) == 0:
	case !utf8.Valid(stored):
		err = errors.New("it is not UTF-8")
	case stored[0] == '[':
		var pairs [][2][]byte
		err = json.Unmarshal(stored, &pairs)
		for _, pair := range pairs {
			md[string(pair[0])] = string(pair[1])
		}
	case string(stored) != "null":
		if err = json.Unmarshal(stored, &md); err == nil && replaced(stored, md) {
			err = errors.New("it has a lone surrogate")
		}
	}
	if err != nil {
		return message.Metadata{}, fmt.Errorf("the metadata column is not a JSON object of strings: %w", err)
	}
	return md, nil
}

// replaced reports whether decoding gave more of U+FFFD than stored spells out.
func replaced(stored []byte, md message.Metadata) bool {
	const replacement = "\uFFFD"
	decoded := 0
	for name, value := range md {
		decoded += strings.Count(name, replacement) + strings.Count(value, replacement)
	}
	return decoded > 0 && decoded > bytes.Count(stored, []byte(replacement))+bytes.Count(bytes.ToLower(stored), []byte(`\ufffd`))
}
