package rabbitmq

import (
	"context"
	"errors"
	"maps"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
)

// An operator's policy can give any queue a delivery limit, a message TTL or a
// length limit. It overrides the queue's own arguments, and AMQP gives no way to
// read it. So a group's queue refuses new messages when it is full, and
// dead-letters what it would drop to a rescue queue, which the group reads too.
// That is a classic queue, because those have no delivery limit.

var errExpired = errors.New("the expiration that the producer set on the message passed before it was delivered")

// rescueQueue is the name of the rescue queue, and of the exchange that leads to it.
func (r route) rescueQueue() string { return withSuffix(r.queue, rescueSuffix) }

func (r route) hasRescue() bool { return r.cfg.Queue.Arguments[deadLetterArg] == r.rescueQueue() }

// withRescue adds the arguments for a rescue queue, unless the user has said what
// the queue should drop, or where that should go.
func (r route) withRescue() route {
	args := r.cfg.Queue.Arguments
	if args[amqp091.QueueTypeArg] != amqp091.QueueTypeQuorum || args[deadLetterArg] != nil || len(droppingArguments(args)) > 0 ||
		args[amqp091.QueueOverflowArg] == amqp091.QueueOverflowDropHead {
		return r
	}
	args = maps.Clone(args)
	args[deadLetterArg] = r.rescueQueue()
	args["x-dead-letter-strategy"] = "at-least-once"
	args[amqp091.QueueOverflowArg] = amqp091.QueueOverflowRejectPublish
	r.cfg.Queue.Arguments = args
	return r
}

func (c *conn) declareRescue(ctx context.Context, s *session, r route) error {
	ctx, cancel := briefly(ctx)
	defer cancel()
	return c.askClassic(ctx, s, r.rescueQueue(), func() error { return r.buildRescue(s) })
}

// findRescue needs only the right to read. A queue that gives no answer exists.
func (c *conn) findRescue(ctx context.Context, s *session, r route) bool {
	ctx, cancel := briefly(ctx)
	defer cancel()
	err := c.askClassic(ctx, s, r.rescueQueue(), func() error {
		_, err := s.isStream(r.rescueQueue())
		return err
	})
	return err == nil || errors.Is(err, errClassicSilent)
}

func (r route) buildRescue(s *session) error {
	name, kind := r.rescueQueue(), innerExchange(r.cfg.Exchange)
	args := amqp091.Table{amqp091.QueueTypeArg: amqp091.QueueTypeClassic, amqp091.QueueOverflowArg: amqp091.QueueOverflowRejectPublish}
	if isSingleActive(r.cfg.Queue.Arguments) {
		args[amqp091.SingleActiveConsumerArg] = true
	}
	// One that exists with other arguments serves as well.
	if err := s.declareOnly(name, amqp.QueueConfig{Durable: true, Arguments: args}); err != nil && !hasCode(err, amqp091.PreconditionFailed) {
		return err
	}
	return s.withChannel(func(ch *amqp091.Channel) error {
		if err := ch.ExchangeDeclare(name, kind.Type, kind.Durable, kind.AutoDeleted, kind.Internal, false, nil); err != nil {
			return err
		}
		return ch.QueueBind(name, "", name, false, nil)
	})
}

// lastDeath returns why a rescued message left the group's queue, and whether
// that was the expiration that its producer set.
func lastDeath(d amqp091.Delivery) (reason string, expiredByProducer bool) {
	all := deaths(d)
	if len(all) == 0 {
		return "", false
	}
	reason = headerText(all[0]["reason"])
	return reason, reason == "expired" && all[0]["original-expiration"] != nil
}
