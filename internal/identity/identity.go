// Package identity finds the key of an incoming message, in the same way for
// the transactional guard and for leases.
package identity

import (
	"cmp"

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

// Of returns as much of the key as it found, even with an error.
func Of(msg *message.Message, consumer string, extract func(*message.Message) (string, error)) (id Identity, err error) {
	topic := Topic(msg)
	// A replay header that was copied to another topic's message means nothing.
	if r, ok := wire.DecodeReplay(msg.Metadata[wire.MetadataReplay]); ok && r.Topic == topic {
		return Identity{Key: r.Key, Letter: r.Letter, Foreign: r.Key.Consumer != consumer}, nil
	}
	id.Key = oncemill.Key{Consumer: consumer, BizType: wire.BizType(msg.Metadata, topic)}
	if id.Key.ExecuteTime, err = wire.ExecuteTime(msg.Metadata); err != nil {
		return id, err
	}
	bizID, err := extract(msg)
	if err != nil {
		return id, err
	}
	id.Key.BizID = bizID
	return id, id.Key.Validate()
}
