// Package identity finds a message's key and the fingerprint of its content, in
// the same way for the transactional guard, for leases and for the outbox.
package identity

import (
	"cmp"
	"fmt"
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
	// Transport is set if the bizId names this one sending, and not the operation.
	Transport bool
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
		return r.find(msg, topic)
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
		if found, err := r.find(placeless, topic); err == nil {
			id.Key = found.Key
		}
	}
	return id, nil
}

func (r Reader) find(msg *message.Message, topic string) (Identity, error) {
	md := msg.Metadata
	id := Identity{Key: oncemill.Key{Consumer: r.Consumer, BizType: BizType(md, topic)}}
	if err := wire.Unreadable(md); err != nil {
		// No extractor is asked: finding nothing in the body, it would fall back on a
		// transport id. The header only lets a person find the dead letter.
		id.Key.BizID = wire.Header(md, oncemill.MetadataBizID)
		return id, err
	}
	found, err := extract(r.Extract, msg)
	if err != nil {
		return id, err
	}
	id.Key.BizID, id.Transport = found.ID, found.Source == Transport
	if found.Source == OtherCase {
		if md, err = Respell(md); err != nil {
			id.Key.BizID = "" // the rest of its key is unknown
			return id, err
		}
		id.Key.BizType = BizType(md, topic)
	}
	if id.Key.ExecuteTime, err = wire.ExecuteTime(md); err != nil {
		id.Key.ExecuteTime = -1 // so that it cannot pass for the key with no time
		return id, err
	}
	if id.Key.BizID == "" {
		if hint := overlooked(msg); hint != nil {
			return id, oncemill.Permanent(fmt.Errorf("%w, but %s may be one: %s", oncemill.ErrNoID, hint.field, hint.remedy))
		}
	}
	return id, cmp.Or(id.Key.Validate(), wire.RefuseSeconds(id.Key.ExecuteTime))
}

// BizType returns the kind of operation. Producer and consumer share this default.
func BizType(md message.Metadata, topic string) string {
	return cmp.Or(wire.Header(md, oncemill.MetadataBizType), md[wire.MetadataCQRSName], topic)
}
