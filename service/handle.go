package service

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/middleware"
)

// Options are one handler's settings. A field that is zero follows [Config.Guard] and [Config.Codec].
type Options struct {
	// MaxAttempts, MinBackoff, MaxBackoff, Timeout, HoldKeys, GroupSize, ID and Compare
	// are as in [middleware.Config]. A GroupSize of 1 switches group commit off.
	MaxAttempts            int
	MinBackoff, MaxBackoff time.Duration
	Timeout                time.Duration
	HoldKeys               bool
	GroupSize              int
	ID                     middleware.Extractor
	Compare                func(msg *message.Message) ([]byte, error)

	// Outside is for a handler whose effect is outside the database, such as an SMS. It
	// runs under a lease, and has no transaction. To store a result too, use [HandleEffect].
	Outside bool
	// Start is where the handler begins if its group is new. The default is the oldest
	// message that the broker has. With several brokers, [adapters.FromNow] means the time
	// when the handler first ran, also on a broker that is added later.
	Start adapters.Start
	// Brokers names those that the handler reads from. The default is all of the service's,
	// because a consumer cannot know where its producer routes the topic.
	Brokers []string
	// Group is the handler's consumer group at the broker. The default is the service's
	// name, an underscore and the consumer's name. No other handler may use it for the topic.
	Group string
	// Codec decodes the handler's payloads.
	Codec Codec
}

// handler is what Handle leaves for Run to put on the router.
type handler struct {
	name, topic string
	opts        Options
	// run is the handler, or with opts.Outside the effect. Only an effect has an answer.
	run func(msg *message.Message) (answer []byte, err error)
	// then is an effect's second step, or nil.
	then func(msg *message.Message, answer []byte) error
	// mistake is reported by Run.
	mistake error
}

// Handle has fn apply each operation of a topic once. [Service.Run] declares the topic,
// subscribes and guards it, and reports any mistake in the arguments. It takes one Options at most.
//
// ctx carries the transaction, for store.Tx, store.Queue and [Emit]. If fn fails, the
// message is tried again later. A payload that is not a T becomes a dead letter at once.
//
// Records are kept under name, so a handler must keep its name between releases.
func Handle[T any](s *Service, name, topic string, fn func(ctx context.Context, value T) error, opts ...Options) {
	h := s.newHandler(name, topic, fn == nil, opts)
	h.run = func(msg *message.Message) ([]byte, error) {
		value, err := decodeMessage[T](h.opts.Codec, msg.Payload)
		if err != nil {
			return nil, err
		}
		return nil, fn(contextOf(msg), value)
	}
	s.handlers = append(s.handlers, h)
}

// HandleEffect is [Handle] for a call to the outside whose answer must be stored, such as a charge.
//
// effect runs under a lease, with no transaction. A crash can repeat it, so give the
// provider lease.From(ctx).Key as its idempotency key. Its answer is kept as JSON or
// protobuf, and then runs with it in a transaction. If then fails, effect is not called again.
func HandleEffect[T, A any](
	s *Service, name, topic string,
	effect func(ctx context.Context, value T) (A, error), then func(ctx context.Context, value T, answer A) error, opts ...Options,
) {
	h := s.newHandler(name, topic, effect == nil || then == nil, opts)
	h.opts.Outside = true
	h.mistake = cmp.Or(h.mistake, checkVisible(reflect.TypeFor[A]())) // now, and not after the first effect
	h.run = func(msg *message.Message) ([]byte, error) {
		value, err := decodeMessage[T](h.opts.Codec, msg.Payload)
		if err != nil {
			return nil, err
		}
		answer, err := effect(contextOf(msg), value)
		if err != nil {
			return nil, err
		}
		return encode(defaultCodec{}, answer)
	}
	h.then = func(msg *message.Message, kept []byte) error {
		value, valueErr := decodeMessage[T](h.opts.Codec, msg.Payload)
		answer, answerErr := decode[A](defaultCodec{}, kept)
		if err := errors.Join(valueErr, answerErr); err != nil {
			return err
		}
		return then(contextOf(msg), value, answer)
	}
	s.handlers = append(s.handlers, h)
}

func (s *Service) newHandler(name, topic string, nilFunc bool, opts []Options) handler {
	s.mustNotRun("Handle")
	h := handler{name: name, topic: topic}
	if len(opts) > 0 {
		h.opts = opts[0]
	}
	if h.opts.Codec == nil {
		h.opts.Codec = s.cfg.Codec
	}
	switch {
	case name == "":
		h.mistake = errors.New("its name is empty")
	case nilFunc:
		h.mistake = errors.New("its function is nil")
	case len(opts) > 1:
		h.mistake = errors.New("it has more than one Options")
	case slices.ContainsFunc(s.handlers, func(other handler) bool { return other.name == name }):
		h.mistake = errors.New("another handler has that name")
	default:
		h.mistake = s.checkBrokerNames(h.opts.Brokers)
	}
	return h
}

type messageKey struct{}

func contextOf(msg *message.Message) context.Context {
	return context.WithValue(msg.Context(), messageKey{}, msg)
}

// Message returns the message behind a handler's context, for its headers. It is nil for any other context.
func Message(ctx context.Context) *message.Message {
	msg, _ := ctx.Value(messageKey{}).(*message.Message)
	return msg
}
