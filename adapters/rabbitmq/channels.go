package rabbitmq

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// maxCallsPerTopic is the most calls of Publish that are under way at once for
	// one topic, so that a topic whose queue does not answer leaves channels for others.
	maxCallsPerTopic = 32
	// maxChannels is the most for all topics, unless the server allows fewer channels.
	maxChannels = 512
)

// channelPool lends each call of Publish a channel of its own, so that a return
// or a refusal, which names no message, is known to be that call's.
type channelPool struct {
	// inUse bounds the channels that are lent out, and topicLimit each topic's share of them.
	inUse      *semaphore.Weighted
	topicLimit int64
	idle       chan *confirmChannel

	mu     sync.Mutex
	topics map[string]*topicShare
}

type topicShare struct {
	inUse *semaphore.Weighted
	// users counts the calls that have a channel or wait for one.
	users int
}

func newChannelPool(serverLimit int) *channelPool {
	size := min(maxChannels, serverLimit)
	return &channelPool{
		inUse:      semaphore.NewWeighted(int64(size)),
		topicLimit: int64(min(maxCallsPerTopic, (size+1)/2)),
		idle:       make(chan *confirmChannel, size),
		topics:     map[string]*topicShare{},
	}
}

// enter waits for the right to use one channel.
func (p *channelPool) enter(ctx context.Context, topic string) (leave func(), err error) {
	own := p.countUser(topic, 1)
	if err = acquire(ctx, own); err == nil {
		if err = acquire(ctx, p.inUse); err == nil {
			return func() {
				p.inUse.Release(1)
				own.Release(1)
				p.countUser(topic, -1)
			}, nil
		}
		own.Release(1)
	}
	p.countUser(topic, -1)
	return nil, err
}

// countUser returns the topic's semaphore, and forgets a topic that nobody uses.
func (p *channelPool) countUser(topic string, change int) *semaphore.Weighted {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.topics[topic]
	if t == nil {
		t = &topicShare{inUse: semaphore.NewWeighted(p.topicLimit)}
		p.topics[topic] = t
	}
	if t.users += change; t.users == 0 {
		delete(p.topics, topic)
	}
	return t.inUse
}

// take returns an idle channel or a new one. The caller has entered, and puts it back in p.idle.
func (p *channelPool) take(s *session) (*confirmChannel, error) {
	for {
		select {
		case ch := <-p.idle:
			if !ch.IsClosed() {
				return ch, nil
			}
		default:
			return openConfirmChannel(s)
		}
	}
}

// acquire takes one unit of sem. If ctx ends first, it returns the cause.
func acquire(ctx context.Context, sem *semaphore.Weighted) error {
	if sem.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	return nil
}
