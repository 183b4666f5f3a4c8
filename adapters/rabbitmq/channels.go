package rabbitmq

import (
	"context"
	"sync"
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
	slots chan struct{}
	idle  chan *confirmChannel

	mu     sync.Mutex
	topics map[string]*topicSlots
}

type topicSlots struct {
	slots chan struct{}
	// users counts the calls that have a slot or wait for one.
	users int
}

func newChannelPool(serverLimit int) *channelPool {
	size := min(maxChannels, serverLimit)
	return &channelPool{slots: make(chan struct{}, size), idle: make(chan *confirmChannel, size), topics: map[string]*topicSlots{}}
}

// enter waits for the right to use one channel.
func (p *channelPool) enter(ctx context.Context, topic string) (leave func(), err error) {
	own := p.countUser(topic, 1)
	if err = acquire(ctx, own); err == nil {
		if err = acquire(ctx, p.slots); err == nil {
			return func() {
				<-p.slots
				<-own
				p.countUser(topic, -1)
			}, nil
		}
		<-own
	}
	p.countUser(topic, -1)
	return nil, err
}

// countUser returns the topic's slots, and forgets a topic that nobody uses.
func (p *channelPool) countUser(topic string, change int) chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.topics[topic]
	if t == nil {
		t = &topicSlots{slots: make(chan struct{}, min(maxCallsPerTopic, (cap(p.slots)+1)/2))}
		p.topics[topic] = t
	}
	if t.users += change; t.users == 0 {
		delete(p.topics, topic)
	}
	return t.slots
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

// acquire takes a place in a channel that serves as a semaphore.
func acquire(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
