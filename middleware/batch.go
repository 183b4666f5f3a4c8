package middleware

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/wire"
)

// BatchHandlerFunc applies several new messages at once, through the
// transaction in ctx. Their keys are distinct. To send a message on, publish it
// to the outbox with the context of the message that caused it.
type BatchHandlerFunc func(ctx context.Context, msgs []*message.Message) error

const defaultBatchSize = 256

// AddBatchHandler adds a handler to router that gets all the new messages in
// flight at once, for set-based SQL. It comes with all of [Guard.Stack]. When fn
// fails, the batch is split until the bad message is alone, and only that
// message uses an attempt. The subscriber's window bounds a batch.
func (g *Guard) AddBatchHandler(router *message.Router, name, topic string, sub message.Subscriber, fn BatchHandlerFunc) *message.Handler {
	h := &handler{Guard: g, batch: fn, timeout: g.cfg.Timeout}
	h.groups = h.newGrouper(cmp.Or(g.cfg.GroupSize, defaultBatchSize))
	return router.AddConsumerHandler(name, topic, markForBatch(sub, batchMark{g, name, topic}), h.applyOrPark)
}

// batchMark is a context key on the messages of a batch handler's own subscription.
// Its name and topic alone would also fit a plain handler on another router.
type batchMark struct {
	guard       *Guard
	name, topic string
}

func (g *Guard) isForBatch(ctx context.Context) bool {
	return ctx.Value(batchMark{g, message.HandlerNameFromCtx(ctx), message.SubscribeTopicFromCtx(ctx)}) != nil
}

func markForBatch(sub message.Subscriber, mark batchMark) message.Subscriber {
	marking, _ := message.MessageTransformSubscriberDecorator(func(msg *message.Message) { // it never fails
		msg.SetContext(context.WithValue(msg.Context(), mark, true))
	})(sub)
	name := strings.TrimLeft(fmt.Sprintf("%T", sub), "*")
	if s, ok := sub.(fmt.Stringer); ok {
		name = s.String()
	}
	return namedSubscriber{marking, name}
}

// namedSubscriber keeps the name that Watermill's logs and metrics give a subscriber.
type namedSubscriber struct {
	message.Subscriber
	name string
}

func (s namedSubscriber) String() string { return s.name }

func (h *handler) callBatch(ctx context.Context, tx *engine.Tx, jobs []*job) error {
	msgs := make([]*message.Message, len(jobs))
	for i, j := range jobs {
		msgs[i] = j.copyIn(withValues{ctx, j.ctx}, tx)
	}
	err := recovering(func() error { return h.batch(tx.Enter(ctx, oncemill.Key{}), slices.Clone(msgs)) })
	return cmp.Or(err, wire.Nacked(msgs...))
}

// withValues ends with one context and adds the values of another.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if v := c.Context.Value(key); v != nil {
		return v
	}
	return c.values.Value(key)
}
