package driver

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// headStart is how long [FirstAnswer] gives a node before it also asks the next.
const headStart = 200 * time.Millisecond

// FirstAnswer returns the first of a cluster's nodes for which ask succeeds, or all their
// errors. It goes on to the next node when one fails or is slow, so a healthy cluster gets
// one request, and a frozen node costs little time. There must be at least one node, and
// ask must return when its context ends.
func FirstAnswer[Node any](ctx context.Context, nodes []Node, ask func(context.Context, Node) error) (Node, error) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type answer struct {
		node Node
		err  error
	}
	answers := make(chan answer, len(nodes))
	var errs []error
	for asked := 0; len(errs) < len(nodes); {
		var slow <-chan time.Time
		if asked < len(nodes) {
			node := nodes[asked]
			asking.Go(func() { answers <- answer{node, ask(ctx, node)} })
			asked++
			slow = time.After(headStart)
		}
		select {
		case a := <-answers:
			if a.err == nil {
				return a.node, nil
			}
			errs = append(errs, a.err)
		case <-slow:
		}
	}
	var none Node
	return none, errors.Join(errs...)
}

// RetentionOf returns count units of time. A count that is too large to hold gives the
// longest duration, which is adapters.Forever.
func RetentionOf(count int64, unit time.Duration) time.Duration {
	if count > int64(math.MaxInt64/unit) {
		return math.MaxInt64
	}
	return time.Duration(count) * unit
}

// ErrNoTopic is in the error of [Conn.Retention] for a topic that the broker does not know.
var ErrNoTopic = errors.New("the topic does not exist")
