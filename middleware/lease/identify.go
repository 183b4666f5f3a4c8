package lease

import (
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/identity"
)

var (
	errTwice     = errors.New("lease: the handler has two lease guards, and the second would wait for the first")
	errPublishes = errors.New("lease: the router would publish the handler's messages after the key is done, and could lose them: " +
		"use AddConsumerHandler, and publish inside the handler")
)

// identify finds the key as the default guard does.
func (g *Guard) identify(msg *message.Message) (identity.Identity, error) {
	consumer, err := g.consumers.Name(msg.Context(), g.cfg.Consumers)
	if err == nil && message.PublishTopicFromCtx(msg.Context()) != "" {
		err = errPublishes
	}
	if err != nil {
		// No message is to blame for the wiring, so none may be poisoned for it.
		return identity.Identity{}, engine.Unavailable(err)
	}
	return identity.Reader{Consumer: consumer, Extract: g.cfg.ID}.Read(msg, identity.Topic(msg))
}
