package rediscache

import (
	"errors"
	"sync"
)

// maxQueued bounds the requests that wait for a slow Redis.
const maxQueued = 10_000

var errBusy = errors.New("rediscache: too many requests are waiting for Redis")

type request struct {
	key   string
	value []byte
	err   error
	// done is nil for a write.
	done chan struct{}
}

// pipeline sends whatever has gathered while the last round trip was under
// way. Its goroutine lives only while there is work, so nothing needs closing.
type pipeline struct {
	send func([]*request) error

	mu      sync.Mutex
	queue   []*request
	sending bool
	// unreported is a failure of send, kept for the next caller.
	unreported error
}

func (p *pipeline) add(r *request) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == maxQueued {
		return errBusy
	}
	p.queue = append(p.queue, r)
	if !p.sending {
		p.sending = true
		go p.drain()
	}
	err := p.unreported
	p.unreported = nil
	return err
}

func (p *pipeline) drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.queue) > 0 {
		requests := p.queue
		p.queue = nil
		p.mu.Unlock()
		err := p.send(requests)
		p.mu.Lock()
		p.unreported = err
	}
	p.sending = false
}
