package identity

// This file is about the key that a message has as its producer sent it. Reconciling
// looks for that key, so a guard must say when it uses another.

import (
	"bytes"
	"reflect"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// Default is the default extractor: the id that was [Given], or else the UUID.
func Default(msg *message.Message) (string, error) {
	found, err := Given(msg)
	if found.ID == "" && err == nil {
		found = Found{msg.UUID, Transport}
	}
	return Report(msg, found), err
}

// IsDefault reports whether extract is [Default] itself.
func IsDefault(extract func(*message.Message) (string, error)) bool {
	return reflect.ValueOf(extract).Pointer() == reflect.ValueOf(Default).Pointer()
}

// AsSent returns the key, with no consumer, that a guard with the default extractor finds.
// It reads the payload only if the message has no bizId header.
func AsSent(msg *message.Message, topic string) (oncemill.Key, error) {
	id, err := Reader{Consumer: "any", Extract: func(msg *message.Message) (string, error) {
		if id := wire.Header(msg.Metadata, oncemill.MetadataBizID); id != "" {
			return id, nil
		}
		return Default(msg)
	}}.find(msg, topic)
	id.Key.Consumer = ""
	return id.Key, err
}

// Rekeyed reports whether middleware has given the delivered message another key.
func Rekeyed(delivered, now *message.Message, topic string) bool {
	same := delivered.Metadata[oncemill.MetadataBizID] != "" || (delivered.UUID == now.UUID && bytes.Equal(delivered.Payload, now.Payload))
	for _, name := range [...]string{oncemill.MetadataBizID, oncemill.MetadataBizType, oncemill.MetadataExecuteTime, wire.MetadataCQRSName} {
		same = same && delivered.Metadata[name] == now.Metadata[name]
	}
	if same { // as for nearly every message, which is spared the parsing
		return false
	}
	before, _ := AsSent(delivered, topic)
	after, err := AsSent(now, topic)
	return err == nil && before != after
}
