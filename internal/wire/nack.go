package wire

import (
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
)

var errNacked = errors.New("the handler nacked the message")

// Nacked returns an error if a handler has nacked any of the messages. Whoever
// gives a handler a message of its own must ask, or the nack reaches no one.
func Nacked(msgs ...*message.Message) error {
	for _, msg := range msgs {
		select {
		case <-msg.Nacked():
			return errNacked
		default:
		}
	}
	return nil
}
