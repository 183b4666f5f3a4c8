package lease

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
)

var (
	errNoName    = errors.New(`lease: the message comes from no router handler: name its consumer in Config.Consumers[""]`)
	errTwice     = errors.New("lease: the handler has two lease guards, and the second would wait for the first")
	errPublishes = errors.New("lease: the router would publish the handler's messages after the key is done, and could lose them: " +
		"use AddConsumerHandler, and publish inside the handler")
)

func topicOf(msg *message.Message) string {
	d, _ := oncemill.DeliveryFrom(msg.Context())
	return cmp.Or(message.SubscribeTopicFromCtx(msg.Context()), d.Topic)
}

// identify finds the key as the default guard does. foreign is set for a dead
// letter that is being replayed to another consumer.
func (g *Guard) identify(msg *message.Message) (key oncemill.Key, foreign bool, err error) {
	if key.Consumer, err = g.consumer(msg); err != nil {
		// No message is to blame for the wiring, so none may be poisoned for it.
		return key, false, engine.Unavailable(err)
	}
	topic := topicOf(msg)
	if r, ok := wire.DecodeReplay(msg.Metadata[wire.MetadataReplay]); ok && r.Topic == topic {
		return r.Key, r.Key.Consumer != key.Consumer, nil
	}
	key.BizType = wire.BizType(msg.Metadata, topic)
	if key.ExecuteTime, err = wire.ExecuteTime(msg.Metadata); err != nil {
		return key, false, err
	}
	if key.BizID, err = g.cfg.ID(msg); err != nil {
		return key, false, err
	}
	return key, false, key.Validate()
}

func (g *Guard) consumer(msg *message.Message) (string, error) {
	ctx := msg.Context()
	handler := message.HandlerNameFromCtx(ctx)
	name := cmp.Or(g.cfg.Consumers[handler], handler)
	switch {
	case name == "":
		return "", errNoName
	case message.PublishTopicFromCtx(ctx) != "":
		return "", errPublishes
	}
	return name, g.register(name, handler)
}

func (g *Guard) register(consumer, handler string) error {
	if len(consumer) > oncemill.MaxConsumerBytes {
		return fmt.Errorf("lease: a consumer's name is over %d bytes: give a shorter one in Config.Consumers", oncemill.MaxConsumerBytes)
	}
	if owner, _ := g.handlers.LoadOrStore(consumer, handler); owner != handler {
		return fmt.Errorf("lease: handlers %q and %q both have the consumer name %q, so each would skip the other's messages: "+
			"correct Config.Consumers", owner, handler, consumer)
	}
	return nil
}
