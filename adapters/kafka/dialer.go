package kafka

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

// dialer makes sockets that close when alive ends, or when their node falls silent.
type dialer struct {
	alive context.Context
	sc    *sarama.Config
	dial  func(ctx context.Context, network, addr string) (net.Conn, error)
	// watch is nil for the sockets of a probe.
	watch *nodeWatch
	// admit, if set, can refuse an address before anything is sent to it.
	admit func(addr string) error
	// dialling, if set, is called for each new socket.
	dialling func()
	// received counts the bytes that its sockets have read.
	received atomic.Int64
	// held is how long the node has been asked to hold its answer, as a time.Duration.
	held atomic.Int64
}

// newDialer goes through the proxy that sc names now, if any.
func newDialer(alive context.Context, sc *sarama.Config, watch *nodeWatch) *dialer {
	d := &dialer{alive: alive, sc: sc, watch: watch}
	proxy := sc.Net.Proxy.Dialer
	if !sc.Net.Proxy.Enable || proxy == nil {
		proxy = &net.Dialer{Timeout: sc.Net.DialTimeout, KeepAlive: sc.Net.KeepAlive, LocalAddr: sc.Net.LocalAddr}
	}
	if p, ok := proxy.(interface {
		DialContext(context.Context, string, string) (net.Conn, error)
	}); ok {
		d.dial = p.DialContext
	} else {
		d.dial = func(_ context.Context, network, addr string) (net.Conn, error) { return proxy.Dial(network, addr) }
	}
	return d
}

// until returns a dialer whose sockets close when ctx ends. Its sc is the
// client's configuration, for connections of the caller's own.
func (d *dialer) until(ctx context.Context, watch *nodeWatch) *dialer {
	own := &dialer{alive: ctx, sc: new(*d.sc), dial: d.dial, watch: watch, dialling: d.dialling}
	own.sc.Net.Proxy.Dialer = own
	return own
}

func (d *dialer) Dial(network, addr string) (net.Conn, error) {
	if d.alive.Err() != nil {
		return nil, net.ErrClosed
	}
	if d.dialling != nil {
		d.dialling()
	}
	if d.admit != nil {
		if err := d.admit(addr); err != nil {
			return nil, err
		}
	}
	responsive, suspect := context.Background(), func() {}
	if d.watch != nil {
		responsive, suspect = d.watch.responsive(addr), func() { d.watch.suspect(addr, d) }
	}
	if responsive.Err() != nil {
		return nil, context.Cause(responsive)
	}
	ctx, end := context.WithCancel(d.alive)
	detach := context.AfterFunc(responsive, end)
	s := &socket{dialer: d, suspect: suspect, end: func() { detach(); end() }}

	answered := s.await()
	conn, err := d.dial(ctx, network, addr)
	answered()
	if err != nil {
		s.end()
		return nil, err
	}
	s.Conn, s.unwatch = conn, context.AfterFunc(ctx, func() { _ = conn.Close() })
	return s, nil
}

// socket tells of each long wait. sarama reads only while it is owed an answer.
type socket struct {
	net.Conn

	dialer       *dialer
	suspect, end func()
	unwatch      func() bool
}

// await calls suspect at intervals, until the function that it returns is called.
func (s *socket) await() (over func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(longWait+time.Duration(s.dialer.held.Load()), func() {
		for {
			s.suspect()
			select {
			case <-done:
				return
			case <-time.After(longWait):
			}
		}
	})
	return func() {
		timer.Stop()
		close(done)
	}
}

func (s *socket) Read(p []byte) (int, error) {
	defer s.await()()
	n, err := s.Conn.Read(p)
	s.dialer.received.Add(int64(n))
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	defer s.await()()
	return s.Conn.Write(p)
}

func (s *socket) Close() error {
	s.unwatch()
	s.end()
	return s.Conn.Close()
}
