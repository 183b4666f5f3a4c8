package identity

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// fingerprintBytes is the size of the fingerprint columns.
const fingerprintBytes = 16

// brokerTypes are the places that only one kind of broker has for an event's type.
var brokerTypes = []string{wire.MetadataRocketMQTag, wire.MetadataAMQPRoutingKey, wire.MetadataAMQPType}

// typeHeaders say what happened, where the body does not. Stored fingerprints
// derive from this list: a new name makes mismatches of repeats that carry it.
var typeHeaders = slices.Concat(brokerTypes, []string{
	// Spring's JSON converters, and CloudEvents.
	"__TypeId__", "ce_type", "ce-type", "cloudEvents_type", "cloudEvents:type",
	"type", "eventType", "event_type", "event-type", "messageType", "message_type", "message-type",
})

// Content is what must be equal in two messages with one key, for the second to be
// a repeat: the event type, and the payload or the part of it that the user chose.
type Content struct {
	// Fingerprint is stored with the key.
	Fingerprint []byte

	eventType [][]byte
	payload   []byte
	// part is what the user chose to compare, if partial is set.
	part    []byte
	partial bool
}

// ContentOf describes the whole of a message that has the given key.
func ContentOf(msg *message.Message, key oncemill.Key) Content {
	c := Content{eventType: eventType(msg.Metadata, key), payload: msg.Payload}
	c.Fingerprint = fingerprint(c.eventType, c.payload)
	return c
}

// Narrow returns the content with only the part that compare returns. compare may
// be nil. With an error the content stays whole.
func (c Content) Narrow(msg *message.Message, compare func(*message.Message) ([]byte, error)) (Content, error) {
	if compare == nil {
		return c, nil
	}
	part, err := compare(msg)
	if err != nil {
		return c, fmt.Errorf("oncemill: Config.Compare: %w", err)
	}
	c.Fingerprint, c.part, c.partial = fingerprint(c.eventType, part), part, true
	return c, nil
}

// Matches reports whether a stored fingerprint was made from this content, also if
// that was before the user chose a part.
//
// The first release left the event type out. Such a fingerprint cannot tell PAID
// from REFUNDED, so it matches only where sameSending shows that this very message
// was the one applied.
func (c Content) Matches(first []byte, sameSending bool) bool {
	return bytes.Equal(first, c.Fingerprint) ||
		c.partial && bytes.Equal(first, fingerprint(c.eventType, c.payload)) ||
		sameSending && len(c.eventType) > 0 && bytes.Equal(first, fingerprint(nil, c.payload)) ||
		c.matchesOnAnotherBroker(first)
}

// matchesOnAnotherBroker reports whether a stored fingerprint was made from this content, with the
// same event type in another place. A producer that sends PAID as RocketMQ's tag must send it
// as the routing key on RabbitMQ, and in a header on Kafka.
func (c Content) matchesOnAnotherBroker(first []byte) bool {
	body := c.payload
	if c.partial {
		body = c.part
	}
	sum := sha256.Sum256(body)
	for i, header := range c.eventType {
		name, value, _ := strings.Cut(string(header), "=")
		places := brokerTypes
		if containsFold(brokerTypes, name) {
			places = typeHeaders
		}
		for _, place := range places {
			moved := slices.Clone(c.eventType)
			moved[i] = []byte(strings.ToLower(place) + "=" + value)
			slices.SortFunc(moved, bytes.Compare)
			if bytes.Equal(first, fingerprintOfSum(moved, sum)) {
				return true
			}
		}
	}
	return false
}

// fingerprint is, without an event type, the start of the body's SHA-256, as in
// every release.
func fingerprint(eventType [][]byte, body []byte) []byte {
	return fingerprintOfSum(eventType, sha256.Sum256(body))
}

func fingerprintOfSum(eventType [][]byte, sum [sha256.Size]byte) []byte {
	if len(eventType) == 0 {
		return sum[:fingerprintBytes]
	}
	return wire.Sum(append(slices.Clip(eventType), sum[:])...)[:fingerprintBytes]
}

// eventType returns the sorted "name=value" of each header that tells operations
// apart, and is not already in the key.
func eventType(md message.Metadata, key oncemill.Key) (headers [][]byte) {
	for name := range md {
		if !containsFold(typeHeaders, name) && !leftOutOfKey(md, name, key) {
			continue
		}
		if value := wire.Header(md, name); value != "" {
			headers = append(headers, []byte(strings.ToLower(name)+"="+value))
		}
	}
	slices.SortFunc(headers, bytes.Compare)
	return headers
}

// leftOutOfKey reports whether a header names a type or a time other than the key's.
// That is a CQRS name beside a bizType, or a spelling that [Respell] was not used on.
func leftOutOfKey(md message.Metadata, name string, key oncemill.Key) bool {
	switch {
	case name == oncemill.MetadataBizType || name == oncemill.MetadataExecuteTime:
		return false
	case name == wire.MetadataCQRSName || strings.EqualFold(name, oncemill.MetadataBizType):
		return wire.Header(md, name) != key.BizType
	case strings.EqualFold(name, oncemill.MetadataExecuteTime):
		at, err := wire.ParseExecuteTime(wire.Header(md, name))
		return err != nil || at != key.ExecuteTime
	}
	return false
}
