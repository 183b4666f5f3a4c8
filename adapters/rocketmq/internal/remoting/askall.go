package remoting

import (
	"context"
	"errors"
	"sync"
	"time"
)

// laggardWait is how long [AskAll] waits for the other servers once one has answered.
const laggardWait = time.Second

// AskAll asks several servers side by side, so that a frozen one holds up no
// other. It returns the good answers in the order of addrs, and the others' errors.
func AskAll[T any](ctx context.Context, addrs []string, ask func(ctx context.Context, addr string) (T, error)) ([]T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answered := sync.OnceFunc(func() { time.AfterFunc(laggardWait, cancel) })
	answers, errs := make([]T, len(addrs)), make([]error, len(addrs))
	var asking sync.WaitGroup
	for i, addr := range addrs {
		asking.Go(func() {
			answers[i], errs[i] = ask(ctx, addr)
			if refused := new(Error); errs[i] == nil || errors.As(errs[i], &refused) {
				answered()
			}
		})
	}
	asking.Wait()

	var good []T
	for i, answer := range answers {
		if errs[i] == nil {
			good = append(good, answer)
		}
	}
	return good, errors.Join(errs...)
}
