package rabbitmq

import (
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill/internal/wire"
)

// The metadata for the properties that the guard does not compare.
const (
	metadataContentType     = "amqpContentType"
	metadataContentEncoding = "amqpContentEncoding"
	metadataCorrelationID   = "amqpCorrelationId"
)

// addProperties copies what AMQP carries beside the headers into the metadata.
// An empty property leaves a header of its name alone: that is how a replayed
// dead letter, which is published from its metadata, keeps its properties.
func (r route) addProperties(md message.Metadata, d amqp091.Delivery) {
	for _, property := range [...][2]string{
		{wire.MetadataAMQPRoutingKey, r.eventKey(d)},
		{wire.MetadataAMQPType, d.Type},
		{metadataContentType, d.ContentType},
		{metadataContentEncoding, d.ContentEncoding},
		{metadataCorrelationID, d.CorrelationId},
	} {
		if property[1] != "" {
			md[property[0]] = property[1]
		}
	}
}

// eventKey returns the routing key that the producer chose, or "" if the key is
// only an address. The guard compares it, so it must not depend on the way that
// a copy of the message took.
func (r route) eventKey(d amqp091.Delivery) string {
	exchange, key := d.Exchange, d.RoutingKey
	if all := deaths(d); len(all) > 0 {
		first := all[len(all)-1]
		if keys, _ := first["routing-keys"].([]any); len(keys) > 0 {
			exchange, key = headerText(first["exchange"]), headerText(keys[0])
		}
	}
	// Spring's RepublishMessageRecoverer writes these two.
	if original, ok := d.Headers["x-original-routingKey"]; ok {
		exchange, key = headerText(d.Headers["x-original-exchange"]), headerText(original)
	}
	// On the default exchange the key is a queue's name.
	if exchange == "" || slices.Contains([]string{r.topic, r.routingKey}, key) {
		return ""
	}
	return key
}

// deaths returns the broker's record of each dead-lettering, newest first.
func deaths(d amqp091.Delivery) (all []amqp091.Table) {
	list, _ := d.Headers["x-death"].([]any)
	for _, item := range list {
		if death, ok := item.(amqp091.Table); ok {
			all = append(all, death)
		}
	}
	return all
}
