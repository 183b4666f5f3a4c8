package wire

import (
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
)

// The metadata in which adapters put the event type that a broker carries
// outside the body. It is metadata, so that a dead letter keeps it.
const (
	MetadataRocketMQTag    = "rocketmqTag"
	MetadataAMQPRoutingKey = "amqpRoutingKey"
	MetadataAMQPType       = "amqpType"
)

// MaxUnpackedBytes is the largest body that an adapter decompresses.
const MaxUnpackedBytes = 16 << 20

// MetadataUnreadable says why an adapter could not undo what the sender's client
// did to the body. Such a message is kept as it came, and no handler is run for it.
const MetadataUnreadable = "_oncemill_unreadable"

// MarkUnreadable sets [MetadataUnreadable].
func MarkUnreadable(msg *message.Message, cause error) {
	msg.Metadata[MetadataUnreadable] = cause.Error()
}

// Unreadable returns the permanent error that [MarkUnreadable] stands for, or nil.
func Unreadable(md message.Metadata) error {
	cause := md[MetadataUnreadable]
	if cause == "" {
		return nil
	}
	return oncemill.Permanent(fmt.Errorf("oncemill: the body cannot be read: %.500s", cause))
}
