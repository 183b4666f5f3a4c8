// Package wire reads and writes the parts of a message that oncemill defines.
package wire

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
)

const (
	// springTypes lists the headers that Spring has encoded as JSON.
	springTypes = "spring_json_header_types"
	// MetadataCQRSName is where Watermill's CQRS marshalers put an event's or command's name.
	MetadataCQRSName = "name"
)

// Header returns a header's value, without the JSON quotes that Spring
// announces. A value that does not decode cleanly is left as it is.
func Header(md message.Metadata, name string) string {
	value := md[name]
	if !strings.HasPrefix(value, `"`) || md[springTypes] == "" {
		return value
	}
	var types map[string]string
	var bare string
	if json.Unmarshal([]byte(md[springTypes]), &types) != nil || types[name] == "" ||
		json.Unmarshal([]byte(value), &bare) != nil || strings.ContainsRune(bare, utf8.RuneError) {
		return value
	}
	return bare
}

// MaxExecuteTime is the last millisecond of the year 9999, where SQL times end.
const MaxExecuteTime = 253402300799999

// ExecuteTime returns the executeTime header, or 0 if there is none.
func ExecuteTime(md message.Metadata) (int64, error) {
	return ParseExecuteTime(Header(md, oncemill.MetadataExecuteTime))
}

// ParseExecuteTime reads a time in Unix milliseconds. "" is 0.
func ParseExecuteTime(text string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	ms, err := strconv.ParseInt(text, 10, 64)
	if err != nil || ms < 0 || ms > MaxExecuteTime {
		return 0, oncemill.Permanent(fmt.Errorf("%w: executeTime %.40q is not a time in Unix milliseconds", oncemill.ErrInvalidKey, text))
	}
	return ms, nil
}

// RefuseSeconds returns a permanent error for an executeTime that is a date from
// 2001 on if read as seconds. As milliseconds it is before 1974, so its task would
// run at once.
func RefuseSeconds(executeTime int64) error {
	if executeTime < 1e9 || executeTime >= 1e11 {
		return nil
	}
	return oncemill.Permanent(fmt.Errorf("%w: executeTime %d is in seconds, and must be in Unix milliseconds: multiply it by 1000",
		oncemill.ErrInvalidKey, executeTime))
}

// MetadataTask repeats the executeTime in the message that a handler gets, so
// that a copy of it can be told from a new message that was given that time.
const MetadataTask = "_oncemill_task"

// CopyForHandler returns a message that a handler may change, with no context.
func CopyForHandler(msg *message.Message) *message.Message {
	own := msg.Copy()
	own.Payload = bytes.Clone(own.Payload)
	delete(own.Metadata, MetadataReplay)
	if at := own.Metadata[oncemill.MetadataExecuteTime]; at != "" {
		own.Metadata[MetadataTask] = at
	}
	return own
}

// Digest returns a SHA-256 that tells any two keys apart: over the consumer,
// type and id, each after its length, then the execute time, with numbers as 8
// big-endian bytes. Stored ids derive from it, so it can never change.
func Digest(key oncemill.Key) [sha256.Size]byte {
	buf := make([]byte, 0, 128)
	for _, field := range [...]string{key.Consumer, key.BizType, key.BizID} {
		buf = append(binary.BigEndian.AppendUint64(buf, uint64(len(field))), field...)
	}
	return sha256.Sum256(binary.BigEndian.AppendUint64(buf, uint64(key.ExecuteTime))) // only the bits matter
}

// FillIdentity sets those of bizId, bizType and key that md lacks.
func FillIdentity(md message.Metadata, bizID, bizType, key string) {
	for _, header := range [...][2]string{
		{oncemill.MetadataBizID, bizID}, {oncemill.MetadataBizType, bizType}, {oncemill.MetadataKey, key},
	} {
		if md[header[0]] == "" && header[1] != "" {
			md[header[0]] = header[1]
		}
	}
}

// OrderingKey returns the key under which an incoming message stays in sequence, or "" for none.
func OrderingKey(md message.Metadata, d oncemill.Delivery) string {
	return cmp.Or(md[oncemill.MetadataKey], d.Key)
}
