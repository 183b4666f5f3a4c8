//go:build linux

package main

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const dialTimeout = 10 * time.Second

// proxy forwards loopback connections to one server, and breaks them on request.
// Unlike Toxiproxy it costs one read and one write per packet, and it can pick
// out the reply to a COMMIT.
type proxy struct {
	listener net.Listener
	upstream string
	// copyReplies moves the server's bytes to the client.
	copyReplies copier

	// delay is how long each reply is held, and delayed how many have been.
	delay, delayed atomic.Int64
	// While dropCommit is set, the next COMMIT reaches the server and its
	// connection ends in place of the reply. dropped counts those replies.
	dropCommit atomic.Bool
	dropped    atomic.Int64

	running sync.WaitGroup
	mu      sync.Mutex
	links   map[*link]struct{}
	refuse  bool
}

type copier func(client io.Writer, server io.Reader)

// copyBytes is given a Writer that is no ReaderFrom, so it sees each packet.
func copyBytes(to io.Writer, from io.Reader) { _, _ = io.Copy(to, from) }

// link is one client's connection.
type link struct {
	client, server net.Conn
	doomed         atomic.Bool
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

func newProxy(upstream string, copyReplies copier) (*proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &proxy{listener: listener, upstream: upstream, copyReplies: copyReplies, links: map[*link]struct{}{}}
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

func (p *proxy) serve(client net.Conn) {
	server, err := net.DialTimeout("tcp", p.upstream, dialTimeout)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	defer l.close()
	if !p.admit(l) {
		return
	}
	defer p.forget(l)
	p.running.Go(func() {
		defer l.close()
		copyBytes(writerFunc(func(request []byte) (int, error) {
			if p.dropCommit.Load() && isCommit(request) && p.dropCommit.CompareAndSwap(true, false) {
				l.doomed.Store(true)
			}
			return server.Write(request)
		}), client)
	})
	p.copyReplies(writerFunc(func(reply []byte) (int, error) {
		if l.doomed.Load() {
			p.dropped.Add(1)
			return 0, net.ErrClosed
		}
		if d := p.delay.Load(); d > 0 {
			p.delayed.Add(1)
			time.Sleep(time.Duration(d))
		}
		return client.Write(reply)
	}), server)
}

// isCommit knows the packets that pgx and the MySQL driver send, without TLS.
func isCommit(request []byte) bool {
	return bytes.EqualFold(request, []byte("Q\x00\x00\x00\x0bcommit\x00")) || bytes.EqualFold(request, []byte("\x07\x00\x00\x00\x03commit"))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func (p *proxy) admit(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refuse {
		p.links[l] = struct{}{}
	}
	return !p.refuse
}

func (p *proxy) forget(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

// cut closes every connection, and each new one until restore. It returns how many were open.
func (p *proxy) cut() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refuse = true
	open := len(p.links)
	for l := range p.links {
		l.close()
	}
	clear(p.links)
	return open
}

func (p *proxy) restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refuse = false
}

func (p *proxy) close() {
	_ = p.listener.Close()
	p.cut()
	p.running.Wait()
}
