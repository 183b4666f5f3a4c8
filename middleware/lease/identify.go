package lease

import (
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire/identity"
)

var (
	errTwice     = errors.New("lease: the handler has two lease guards, and the second would wait for the first")
	errPublishes = errors.New("lease: the router would publish the handler's messages after the key is done, and could lose them: " +
		"use AddConsumerHandler, and publish inside the handler")
)

// job is one incoming message, and what the guard knows about it.
type job struct {
	identity.Identity
	msg     *message.Message
	topic   string
	content identity.Content
}

// identify finds the key and the content as the transactional guard does.
func (g *Guard) identify(msg *message.Message) (*job, error) {
	consumer, err := g.consumers.Name(msg.Context(), g.cfg.Consumers)
	if err == nil && message.PublishTopicFromCtx(msg.Context()) != "" {
		err = errPublishes
	}
	if err != nil {
		// No message is to blame for the wiring, so none may be poisoned for it.
		return nil, backoff.Unavailable(err)
	}
	reader := identity.Reader{Consumer: consumer, Extract: g.cfg.ID}
	if g.backend.Store != nil {
		reader.Store = g.backend.Store.ID()
	}
	j := &job{msg: msg, topic: identity.Topic(msg)}
	if j.Identity, err = reader.Read(msg, j.topic); err != nil || j.Foreign {
		return j, err
	}
	if j.Transport {
		g.warner.Check(g.backend.Logger, consumer, msg)
	}
	j.content, err = identity.ContentOf(msg, j.Key).Narrow(msg, g.cfg.Compare)
	return j, err
}

func (j *job) attrs(more ...any) []any {
	return append(append(engine.KeyAttrs(j.Key), "topic", j.topic), more...)
}
