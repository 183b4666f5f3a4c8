package rocketmq

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/wire"
)

// propertySpringTag is the header in which Spring programs put a tag. The starter
// sends it as a plain property, and takes the real tag only from the destination.
const propertySpringTag = "rocketmq_TAGS"

// unmarshal returns the message and its ordering key. It cannot fail: a message
// that it cannot restore is marked as unreadable.
func unmarshal(native *primitive.MessageExt) (msg *message.Message, key string) {
	props := native.GetProperties()
	msg = message.NewMessage(props[propertyUUID], native.Body)
	for name, value := range props {
		if !reserved(name) {
			msg.Metadata[name] = value
		}
	}
	// Unlike wire.UnescapeMetadata, this keeps the pairs that are sound when others are not.
	escaped, err := url.ParseQuery(props[propertyEscaped])
	if err != nil {
		msg.Metadata[propertyEscaped] = props[propertyEscaped]
	}
	for name := range escaped {
		msg.Metadata[name] = escaped.Get(name)
	}

	// Also where the UUID is ours: a service may copy our properties to a message with another tag.
	tag := props[primitive.PropertyTags]
	if uuid, ours := strings.CutPrefix(props[propertyEscapedUUID], "="); ours {
		msg.UUID, _ = url.QueryUnescape(uuid)
	} else if msg.UUID == "" {
		// From another client. Its id is the one that survives the retry topic.
		msg.UUID = cmp.Or(props[primitive.PropertyUniqueClientMessageIdKeyIndex], props[primitive.PropertyOriginMessageId], native.MsgId)
		tag = cmp.Or(tag, props[propertySpringTag])
		if keys := props[primitive.PropertyKeys]; keys != "" {
			msg.Metadata[MetadataKeys] = keys
		}
		if err := checkSpringHeaders(props); err != nil {
			wire.MarkUnreadable(msg, err)
		}
	}
	if tag != "" {
		msg.Metadata[MetadataTag] = tag
	}

	if body, err := plainBody(native, wire.MaxUnpackedBytes); err != nil {
		wire.MarkUnreadable(msg, err)
	} else if props[propertyEmpty] != "" && bytes.Equal(body, []byte{0}) {
		msg.Payload = []byte{}
	} else {
		msg.Payload = body
	}
	return msg, cmp.Or(msg.Metadata.Get(oncemill.MetadataKey), props[primitive.PropertyShardingKey], props[propertyJavaShardingKey])
}

// javaByteArray is what Java prints for a byte[]: not its bytes, but a number that differs for each copy.
var javaByteArray = regexp.MustCompile(`^\[B@[0-9a-f]{1,8}$`)

// checkSpringHeaders finds an id that Spring's starter has destroyed. It sends each header as Java prints it.
func checkSpringHeaders(props map[string]string) error {
	for name, value := range props {
		identifies := strings.EqualFold(name, oncemill.MetadataBizID) || strings.EqualFold(name, oncemill.MetadataBizType)
		if identifies && javaByteArray.MatchString(value) {
			return fmt.Errorf("the header %s is %s, which is how Java prints a byte array; the producer must set it as a String", name, value)
		}
	}
	return nil
}

// plainBody undoes the compression that a client applies, by default to a body of 4 KiB or more.
func plainBody(native *primitive.MessageExt, limit int) ([]byte, error) {
	if native.SysFlag&remoting.FlagPacked != 0 {
		return nil, errors.New("the body is a malformed batch of RocketMQ messages")
	}
	if native.SysFlag&remoting.FlagCompressed == 0 {
		return native.Body, nil
	}
	var format string
	var r io.Reader
	var err error
	packed := bytes.NewReader(native.Body)
	switch kind := native.SysFlag >> 8 & 7; kind {
	case 0, 3: // older clients name no format
		format = "zlib"
		r, err = zlib.NewReader(packed)
	case 1:
		format, r = "LZ4", lz4.NewReader(packed)
	case 2:
		format = "Zstandard"
		// With one decoder it starts no goroutine, and needs no Close. The limit admits the window of Java's highest level.
		r, err = zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
	default:
		return nil, fmt.Errorf("the body is compressed in the unknown format %d", kind)
	}
	var body []byte
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(r, int64(limit)+1))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the body is not valid %s: %w", format, err)
	case len(body) > limit:
		return nil, fmt.Errorf("the %s body unpacks to more than %d bytes", format, limit)
	}
	return body, nil
}
