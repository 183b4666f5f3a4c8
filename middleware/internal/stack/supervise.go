package stack

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill"
)

// overrunGrace is how long a handler may take to notice its timeout.
const overrunGrace = time.Second

// ErrHung is the failure of a handler that was left running.
var ErrHung = errors.New("the handler did not return after its timeout, and is left running")

var errExited = oncemill.Permanent(errors.New("the handler ended its goroutine with runtime.Goexit, as t.Fatal does"))

// Supervise runs a user's handler under a timeout, and turns a panic into an error. If
// the timeout passes, it calls expire with the cause, possibly more than once.
//
// Go cannot stop a handler that ignores its context. The handler therefore gets a
// goroutine of its own, which Supervise leaves behind, returning [ErrHung].
func (s *Stack) Supervise(ctx context.Context, timeout time.Duration, expire func(cause error), handler func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	returned := make(chan error, 1)
	s.workers.run(func() {
		err := errExited
		defer func() { returned <- err }()
		err = Recovering(func() error { return handler(limited) })
	})

	var err error
	select {
	case err = <-returned:
	case <-limited.Done():
		err = awaitOverrun(limited, timeout, expire, returned)
	}
	if errors.Is(limited.Err(), context.DeadlineExceeded) {
		expire(timedOut(timeout))
	}
	return err
}

// awaitOverrun waits for a handler whose context has ended. That may have been a
// cancellation, which leaves the handler the rest of its time to return.
func awaitOverrun(limited context.Context, timeout time.Duration, expire func(error), returned <-chan error) error {
	deadline, _ := limited.Deadline()
	select {
	case err := <-returned:
		return err
	case <-time.After(time.Until(deadline)):
		expire(timedOut(timeout))
	}
	select {
	case err := <-returned:
		return err
	case <-time.After(overrunGrace):
		return ErrHung
	}
}

func timedOut(timeout time.Duration) error {
	return fmt.Errorf("the handler ran for over %s: %w", timeout, context.DeadlineExceeded)
}

// workerLinger is how long a worker waits for another handler to run.
const workerLinger = 20 * time.Millisecond

// workers hands a function to a goroutine that has just finished one, if there is any. A new
// goroutine must grow its stack again, which costs group commit about a tenth of its speed.
type workers chan func()

func (w workers) run(f func()) {
	select {
	case w <- f:
	default:
		go w.work(f)
	}
}

func (w workers) work(f func()) {
	idle := time.NewTimer(workerLinger)
	for {
		f()
		idle.Reset(workerLinger)
		select {
		case f = <-w:
		case <-idle.C:
			return
		}
	}
}
