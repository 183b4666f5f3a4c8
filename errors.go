package oncemill

import (
	"errors"
	"time"
)

// Errors to test for with [errors.Is].
var (
	// ErrNoID means that a message carries nothing to tell its repeats by.
	ErrNoID = errors.New("oncemill: the message has no id")

	// ErrInvalidKey means that part of a key is too long or malformed.
	ErrInvalidKey = errors.New("oncemill: invalid key")

	// ErrTooLarge means that a message is past a stated size limit.
	ErrTooLarge = errors.New("oncemill: message too large")

	// ErrPayloadMismatch means that a key was already applied with another payload
	// or event type.
	ErrPayloadMismatch = errors.New("oncemill: key already applied with another payload")

	// ErrBrokenTx means that a handler ended its transaction, or carried on
	// after the database had ended it.
	ErrBrokenTx = errors.New("oncemill: the transaction was broken inside the handler")

	// ErrUnavailable marks a failure that says nothing about the message: a
	// database or broker is down, blocked or not ready for it. The guard and the
	// relay wait and try again without using an attempt. A handler or a publisher
	// may wrap it to ask for the same.
	ErrUnavailable = errors.New("oncemill: unavailable")
)

// Permanent marks err as one that no retry can mend, so the message is parked
// at once. A handler returns it for a message that can never be applied, and a
// publisher for one that the broker will never take. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// IsPermanent reports whether err, or any error it wraps, came from [Permanent].
func IsPermanent(err error) bool {
	var p *permanentError
	return errors.As(err, &p)
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// RetryAfter marks err with the pause before the message's next try, as an HTTP
// Retry-After header gives it. The failure still uses an attempt, unless err wraps
// [ErrUnavailable]. RetryAfter(nil, pause) is nil.
func RetryAfter(err error, pause time.Duration) error {
	if err == nil {
		return nil
	}
	return &pausedError{err, max(pause, 0)}
}

type pausedError struct {
	error
	pause time.Duration
}

func (e *pausedError) Unwrap() error { return e.error }

// RetryAfter is how the guard finds the pause.
func (e *pausedError) RetryAfter() time.Duration { return e.pause }
