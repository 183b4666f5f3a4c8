package backoff

import (
	"errors"
	"fmt"

	"github.com/oncemill/oncemill"
)

// Unavailable marks err as saying nothing about the message, so that whoever
// gets it waits and tries again without using an attempt. Unavailable(nil) is nil.
func Unavailable(err error) error {
	if err == nil || errors.Is(err, oncemill.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: %w", oncemill.ErrUnavailable, err)
}
