package rocketmq

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/wire"
)

// Metadata that RocketMQ gives a meaning. It is also filled in for a message
// from another client.
const (
	// MetadataTag is the message's tag, which [WithTags] filters by.
	MetadataTag = wire.MetadataRocketMQTag
	// MetadataKeys are words, separated by spaces, by which the broker's tools can
	// look the message up. The bizId is always among them.
	MetadataKeys = "rocketmqKeys"
)

// The adapter's own properties.
const (
	propertyUUID = "_watermill_message_uuid"
	// propertyEscaped holds, as a URL query, the metadata that cannot travel as it is.
	propertyEscaped = wire.MetadataEscaped
	// propertyEscapedUUID stands in for a propertyUUID that cannot, after a leading =.
	propertyEscapedUUID = wire.MetadataEscapedUUID
	// propertyEmpty says that the body is a filler, because the broker refuses an empty one.
	propertyEmpty = "_oncemill_empty"
	// propertyTransaction is the id of a half message's local transaction.
	propertyTransaction = "_oncemill_tx"
	// propertyJavaShardingKey is where the 5.x clients put the ordering key.
	propertyJavaShardingKey = "__SHARDINGKEY"
)

const (
	// The broker's limit is 32,767, and it adds properties of its own on a retry.
	maxPropertyBytes = 30_000
	// A larger frame makes the broker hang up without saying why.
	maxPayloadBytes = remoting.MaxFrameBytes - 1<<20
)

// reservedNames steer delivery, or are written by brokers and clients.
var reservedNames = strings.Fields(`
	KEYS TAGS WAIT DELAY RETRY_TOPIC REAL_TOPIC REAL_QID TRAN_MSG PGROUP MIN_OFFSET MAX_OFFSET
	BUYER_ID ORIGIN_MESSAGE_ID TRANSFER_FLAG CORRECTION_FLAG MQ2_FLAG RECONSUME_TIME MSG_REGION
	TRACE_ON TRACE_CONTEXT UNIQ_KEY EXTEND_UNIQ_INFO MAX_RECONSUME_TIMES CONSUME_START_TIME DUP_INFO
	CHECK_IMMUNITY_TIME_IN_SECONDS TRAN_PREPARED_QUEUE_OFFSET TRANSACTION_CHECK_TIMES INSTANCE_ID
	CORRELATION_ID REPLY_TO_CLIENT TTL ARRIVE_TIME PUSH_REPLY_TIME CLUSTER MSG_TYPE 1ST_POP_TIME
	PROPERTY_FORWARD_QUEUE_ID REDIRECT BORN_TIMESTAMP SHARDING_KEY ` + propertyUUID)

var reservedPrefixes = []string{"__", "TIMER_", "INNER_", "POP_CK", "DLQ_ORIGIN_", "_oncemill_"}

func reserved(name string) bool {
	return slices.Contains(reservedNames, name) ||
		slices.ContainsFunc(reservedPrefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}

// travels reports whether the broker keeps text as it is. It drops what is empty,
// splits on the bytes 1 and 2, and replaces what is not UTF-8.
func travels(text string) bool {
	return text != "" && utf8.ValidString(text) && !strings.ContainsAny(text, "\x01\x02")
}

func checkTag(tag string) error {
	// A filter is split on || and trimmed, and * is the filter that takes all.
	trimmed := strings.TrimFunc(tag, func(r rune) bool { return r <= ' ' })
	if !travels(tag) || trimmed != tag || tag == "*" || strings.Contains(tag, "|") {
		return fmt.Errorf("%.64q cannot be a tag: want text without |, other than *, with no space at either end", tag)
	}
	return nil
}

// outgoing is a message ready to send.
type outgoing struct {
	native *primitive.Message
	key    string
	size   int
}

// marshal converts msg for a topic, given by the broker's name. Its errors are permanent.
func marshal(topic string, msg *message.Message) (outgoing, error) {
	if len(msg.Payload) > maxPayloadBytes {
		return outgoing{}, driver.TooLarge("the payload", len(msg.Payload), maxPayloadBytes)
	}
	props, err := properties(msg)
	if err != nil {
		return outgoing{}, oncemill.Permanent(err)
	}
	// A send that was given up on may still be reading it after Publish has returned.
	body := bytes.Clone(msg.Payload)
	if len(body) == 0 {
		body, props[propertyEmpty] = []byte{0}, "true"
	}
	size := 0
	for name, value := range props {
		size += len(name) + len(value) + 2
	}
	if size > maxPropertyBytes {
		return outgoing{}, driver.TooLarge("the metadata, as RocketMQ properties,", size, maxPropertyBytes)
	}
	native := &primitive.Message{Topic: topic, Body: body}
	native.WithProperties(props)
	return outgoing{native: native, key: msg.Metadata.Get(oncemill.MetadataKey), size: size + len(body)}, nil
}

func properties(msg *message.Message) (map[string]string, error) {
	props := make(map[string]string, len(msg.Metadata)+5)
	wire.EscapeMetadata(props, msg.Metadata, func(name, value string) bool {
		return travels(name) && travels(value) && !reserved(name)
	})
	if travels(msg.UUID) {
		props[propertyUUID] = msg.UUID
	} else {
		props[propertyEscapedUUID] = "=" + url.QueryEscape(msg.UUID)
	}

	if tag := msg.Metadata.Get(MetadataTag); tag != "" {
		if err := checkTag(tag); err != nil {
			return nil, fmt.Errorf("metadata %s: %w", MetadataTag, err)
		}
		props[primitive.PropertyTags] = tag
	}
	if key := msg.Metadata.Get(oncemill.MetadataKey); key != "" {
		props[primitive.PropertyShardingKey] = asWord(key, travels(key))
	}
	keys := strings.Fields(msg.Metadata.Get(MetadataKeys))
	if id := msg.Metadata.Get(oncemill.MetadataBizID); id != "" && !slices.Contains(keys, id) {
		keys = slices.Insert(keys, 0, id)
	}
	for i, key := range keys {
		keys[i] = asWord(key, travels(key) && !strings.ContainsFunc(key, unicode.IsSpace))
	}
	if len(keys) > 0 {
		props[primitive.PropertyKeys] = strings.Join(keys, primitive.PropertyKeySeparator)
	}

	// The client gives a batch's messages no id, and its own repeat after 65,536 in a second.
	var id [16]byte
	_, _ = rand.Read(id[:])
	props[primitive.PropertyUniqueClientMessageIdKeyIndex] = strings.ToUpper(hex.EncodeToString(id[:]))
	return props, nil
}

// asWord is for copies that only the broker's tools read; the metadata has the original.
func asWord(text string, fine bool) string {
	if fine {
		return text
	}
	return url.QueryEscape(text)
}
