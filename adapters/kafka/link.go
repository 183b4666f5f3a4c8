package kafka

import (
	"context"
	"net"
	"time"

	"github.com/IBM/sarama"
)

// link is a sarama client that can be interrupted. sarama's calls take no
// context, so a link owns the client's sockets: once it is cut, every call
// under way or yet to come fails at once.
type link struct {
	sarama.Client

	cut context.CancelFunc
}

// newLink makes a client that has not connected yet.
func (c *config) newLink(adjust func(*sarama.Config)) (*link, error) {
	sc := c.sarama()
	adjust(sc)
	// It would connect before there is a link to cut.
	sc.Metadata.Full = false
	// Validated first, because a dialer of ours would hide a missing one.
	if err := sc.Validate(); err != nil {
		return nil, err
	}

	alive, cut := context.WithCancel(context.Background())
	sc.Net.Proxy.Dialer, sc.Net.Proxy.Enable = newDialer(alive, sc), true
	for _, retry := range []struct {
		backoff *func(retries, maxRetries int) time.Duration
		fixed   time.Duration
	}{
		{&sc.Metadata.Retry.BackoffFunc, sc.Metadata.Retry.Backoff},
		{&sc.Producer.Retry.BackoffFunc, sc.Producer.Retry.Backoff},
		{&sc.Producer.Transaction.Retry.BackoffFunc, sc.Producer.Transaction.Retry.Backoff},
	} {
		custom := *retry.backoff
		*retry.backoff = func(retries, maxRetries int) time.Duration {
			switch {
			case alive.Err() != nil:
				return 0
			case custom != nil:
				return custom(retries, maxRetries)
			}
			return retry.fixed
		}
	}

	client, err := sarama.NewClient(c.addrs, sc)
	if err != nil {
		cut()
		return nil, err
	}
	return &link{Client: client, cut: cut}, nil
}

func (l *link) close() {
	l.cut()
	_ = l.Close() // It fails only when repeated.
}

// during runs call, and cuts the link if ctx ends first. Then it returns ctx's error.
func (l *link) during(ctx context.Context, call func() error) error {
	stop := context.AfterFunc(ctx, l.cut)
	err := call()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// dialer makes sockets that close when alive ends.
type dialer struct {
	alive context.Context
	dial  func(ctx context.Context, network, addr string) (net.Conn, error)
}

func newDialer(alive context.Context, sc *sarama.Config) dialer {
	if !sc.Net.Proxy.Enable || sc.Net.Proxy.Dialer == nil {
		direct := &net.Dialer{Timeout: sc.Net.DialTimeout, KeepAlive: sc.Net.KeepAlive, LocalAddr: sc.Net.LocalAddr}
		return dialer{alive, direct.DialContext}
	}
	proxy := sc.Net.Proxy.Dialer
	if d, ok := proxy.(interface {
		DialContext(context.Context, string, string) (net.Conn, error)
	}); ok {
		return dialer{alive, d.DialContext}
	}
	return dialer{alive, func(_ context.Context, network, addr string) (net.Conn, error) { return proxy.Dial(network, addr) }}
}

func (d dialer) Dial(network, addr string) (net.Conn, error) {
	if d.alive.Err() != nil {
		return nil, net.ErrClosed
	}
	conn, err := d.dial(d.alive, network, addr)
	if err != nil {
		return nil, err
	}
	return &socket{conn, context.AfterFunc(d.alive, func() { _ = conn.Close() })}, nil
}

type socket struct {
	net.Conn

	unwatch func() bool
}

func (s *socket) Close() error {
	s.unwatch()
	return s.Conn.Close()
}

// pause waits for d, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
