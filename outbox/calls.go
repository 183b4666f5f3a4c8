package outbox

import (
	"context"
	"sync"
)

// calls bounds the calls of Publish under way. The bound is per topic, so that
// one which hangs takes no other's turn.
type calls struct {
	limit int

	mu     sync.Mutex
	topics map[string]*topicCalls
}

type topicCalls struct {
	tokens chan struct{}
	// users counts the callers that hold a token or wait for one.
	users int
}

func newCalls(limit int) *calls { return &calls{limit: limit, topics: map[string]*topicCalls{}} }

// enter waits for a turn, and reports false if ctx ends first.
func (c *calls) enter(ctx context.Context, topic string) (leave func(), ok bool) {
	t := c.count(topic, 1)
	select {
	case t.tokens <- struct{}{}:
		return func() {
			<-t.tokens
			c.count(topic, -1)
		}, true
	case <-ctx.Done():
		c.count(topic, -1)
		return nil, false
	}
}

func (c *calls) count(topic string, change int) *topicCalls {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.topics[topic]
	if t == nil {
		t = &topicCalls{tokens: make(chan struct{}, c.limit)}
		c.topics[topic] = t
	}
	if t.users += change; t.users == 0 {
		delete(c.topics, topic)
	}
	return t
}
