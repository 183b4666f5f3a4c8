package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

var errNacked = errors.New("a queue refused the message: it is full, or has no leader")

type confirmChannel struct {
	*amqp091.Channel

	// returns has room for a whole wave: the client drops what it cannot hand over.
	returns chan amqp091.Return
	closes  chan *amqp091.Error
}

func openConfirmChannel(s *session) (*confirmChannel, error) {
	ch, err := s.Channel()
	if err != nil {
		return nil, err
	}
	if err := ch.Confirm(false); err != nil {
		_ = ch.Close()
		return nil, err
	}
	return &confirmChannel{
		Channel: ch,
		returns: ch.NotifyReturn(make(chan amqp091.Return, maxWave)),
		closes:  ch.NotifyClose(make(chan *amqp091.Error, 1)),
	}, nil
}

// send publishes a wave and waits for the broker's answer to all that it sent,
// even past ctx, so that the channel's next user inherits nothing.
func (ch *confirmChannel) send(ctx context.Context, exchange, routingKey string, w wave) error {
	const mandatory, immediate = true, false
	var err error
	confirms := make([]*amqp091.DeferredConfirmation, 0, len(w))
	for _, p := range w {
		var confirm *amqp091.DeferredConfirmation
		if err = context.Cause(ctx); err != nil {
			break
		}
		if confirm, err = ch.PublishWithDeferredConfirm(exchange, routingKey, mandatory, immediate, p); err != nil {
			break
		}
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			err = errNacked
		}
	}
	// The broker confirms an unroutable message too, but returns it first.
	for len(ch.returns) > 0 {
		<-ch.returns
		err = wire.ErrNoGroup
	}
	if err != nil && ch.IsClosed() {
		return closeReason(<-ch.closes)
	}
	return err
}

func closeReason(e *amqp091.Error) error {
	switch {
	case e == nil:
		return amqp091.ErrClosed
	case e.Code == amqp091.NotFound:
		return fmt.Errorf("%w (%w)", wire.ErrNoGroup, e)
	case e.Code == amqp091.PreconditionFailed && strings.Contains(e.Reason, "message size"):
		return oncemill.Permanent(fmt.Errorf("%w: %w", oncemill.ErrTooLarge, e))
	case e.Code == amqp091.PreconditionFailed:
		return oncemill.Permanent(e)
	}
	return e
}
