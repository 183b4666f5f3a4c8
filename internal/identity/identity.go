// Package identity finds the key of an incoming message, in the same way for
// the transactional guard and for leases.
package identity

import (
	"cmp"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

// Identity is what a message is to one consumer.
type Identity struct {
	Key oncemill.Key
	// Letter is set if the message is the replay of that dead letter.
	Letter []byte
	// Foreign is set for another consumer's replay.
	Foreign bool
}

// Topic returns the topic that a message came from, or "".
func Topic(msg *message.Message) string {
	d, _ := oncemill.DeliveryFrom(msg.Context())
	return cmp.Or(message.SubscribeTopicFromCtx(msg.Context()), d.Topic)
}

// StandIn begins the id of a dead letter that has no usable key.
const StandIn = "unidentified-"

// Reader is one consumer's way to find keys.
type Reader struct {
	Consumer string
	// Store is the id of the consumer's store, or 0 for one that parks nothing.
	Store   int64
	Extract func(*message.Message) (string, error)
}

// Read returns as much of the key as it found, even with an error. topic is the message's [Topic].
func (r Reader) Read(msg *message.Message, topic string) (Identity, error) {
	// A replay header that was copied to another topic's message means nothing.
	replay, ok := wire.DecodeReplay(msg.Metadata[wire.MetadataReplay])
	if !ok || replay.Topic != topic {
		key, err := r.key(msg, topic)
		return Identity{Key: key}, err
	}
	id := Identity{Key: replay.Key, Letter: replay.Letter}
	id.Foreign = replay.Key.Consumer != r.Consumer || (r.Store != 0 && replay.Store != r.Store)
	if id.Foreign {
		return id, nil
	}
	if err := wire.Unreadable(msg.Metadata); err != nil {
		return id, err
	}
	if strings.HasPrefix(id.Key.BizID, StandIn) {
		// A mended extractor finds the key that the message's repeats have. The
		// replay's own place in the broker must play no part in it.
		placeless := msg.Copy()
		placeless.SetContext(oncemill.WithDelivery(msg.Context(), oncemill.Delivery{Topic: topic, Offset: -1}))
		if key, err := r.key(placeless, topic); err == nil {
			id.Key = key
		}
	}
	return id, nil
}

func (r Reader) key(msg *message.Message, topic string) (oncemill.Key, error) {
	key := oncemill.Key{Consumer: r.Consumer, BizType: wire.BizType(msg.Metadata, topic)}
	if err := wire.Unreadable(msg.Metadata); err != nil {
		// No extractor is asked: finding nothing in the body, it would fall back on a
		// transport id. The header only lets a person find the dead letter.
		key.BizID = wire.Header(msg.Metadata, oncemill.MetadataBizID)
		return key, err
	}
	bizID, err := r.Extract(msg)
	if err != nil {
		return key, err
	}
	key.BizID = bizID
	if key.ExecuteTime, err = wire.ExecuteTime(msg.Metadata); err != nil {
		key.ExecuteTime = -1 // so that it cannot pass for the key with no time
		return key, err
	}
	return key, key.Validate()
}
