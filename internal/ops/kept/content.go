package kept

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire"
)

// storedDelivery is the JSON in a delivery column. Names are bytes, because a Kafka
// key need not be text.
type storedDelivery struct {
	Topic     []byte `json:"topic,omitempty"`
	Partition []byte `json:"partition,omitempty"`
	Offset    int64  `json:"offset"`
	Key       []byte `json:"key,omitempty"`
	Count     int    `json:"count,omitempty"`
	// Seconds and Nanos are the Unix time, or both 0 for none. A producer may
	// set a year past 9999, which JSON's form of a time cannot hold.
	Seconds int64 `json:"seconds,omitempty"`
	Nanos   int64 `json:"nanos,omitempty"`
	// NilPayload tells a Kafka tombstone from an empty value.
	NilPayload bool `json:"nilPayload,omitempty"`
}

// ContentOf returns a message as it is stored. d may be nil.
func ContentOf(msg *message.Message, d *oncemill.Delivery) tables.Content {
	stored := storedDelivery{Offset: -1}
	if d != nil {
		stored = storedDelivery{Topic: []byte(d.Topic), Partition: []byte(d.Partition), Offset: d.Offset, Key: []byte(d.Key), Count: d.Count}
		if !d.Time.IsZero() {
			stored.Seconds, stored.Nanos = d.Time.Unix(), int64(d.Time.Nanosecond())
		}
	}
	stored.NilPayload = msg.Payload == nil
	delivery, _ := json.Marshal(stored) // bytes and numbers always encode
	return tables.Content{MessageID: []byte(msg.UUID), Metadata: wire.EncodeMetadata(msg.Metadata), Payload: msg.Payload, Delivery: delivery}
}

// Rebuild undoes [ContentOf]. Content that was stored with no delivery gets one that has no offset.
// What is left of an erased letter comes together with [wire.ErrErased].
func Rebuild(c tables.Content) (*message.Message, oncemill.Delivery, error) {
	stored := storedDelivery{Offset: -1}
	metadata, err := wire.DecodeMetadata(c.Metadata)
	if err != nil && !errors.Is(err, wire.ErrErased) {
		return nil, oncemill.Delivery{}, err
	}
	if len(c.Delivery) > 0 {
		if err := json.Unmarshal(c.Delivery, &stored); err != nil {
			return nil, oncemill.Delivery{}, err
		}
	}
	msg := message.NewMessage(string(c.MessageID), c.Payload)
	msg.Metadata = metadata
	if stored.NilPayload {
		msg.Payload = nil
	} else if msg.Payload == nil {
		msg.Payload = []byte{}
	}
	d := oncemill.Delivery{
		Topic: string(stored.Topic), Partition: string(stored.Partition), Offset: stored.Offset, Key: string(stored.Key), Count: max(stored.Count, 1),
	}
	if stored.Seconds != 0 || stored.Nanos != 0 {
		d.Time = time.Unix(stored.Seconds, stored.Nanos).UTC()
	}
	return msg, d, err
}

// MessageOf rebuilds the message of a dead letter that was read whole.
func MessageOf(letter tables.Kept) (*message.Message, error) {
	msg, _, err := Rebuild(letter.Content)
	if err != nil {
		return msg, fmt.Errorf("dead letter %d: %w", letter.Ref.ID, err)
	}
	return msg, nil
}
