package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

// connector keeps one connection to the broker, and dials again when a caller finds it lost.
type connector struct {
	settings driver.Settings
	client   amqp091.Config
	role     string

	// lock is a mutex that can be waited for under a context.
	lock     *semaphore.Weighted
	current  *session
	nextHost int
	watchers sync.WaitGroup
	closed   chan struct{}
}

// session is one connection that a connector has made.
type session struct {
	*amqp091.Connection

	socket net.Conn
	// alarm is why the broker has blocked the connection, or nil.
	alarm    atomic.Pointer[string]
	channels *channelPool
	// classic has a semaphore for each queue that [conn.askClassic] has asked about.
	classic sync.Map
	// retire closes retired. The session then gets no new calls, and ends after those that it has.
	retire  func()
	retired chan struct{}
}

func newConnector(s driver.Settings, client amqp091.Config, role string) *connector {
	return &connector{settings: s, client: client, role: role, lock: semaphore.NewWeighted(1), closed: make(chan struct{})}
}

// get returns the open session, or tries each host once for a new one.
func (c *connector) get(ctx context.Context) (*session, error) {
	if err := acquire(ctx, c.lock); err != nil {
		return nil, err
	}
	defer c.lock.Release(1)
	if s := c.current; s != nil && s.IsClosed() {
		s.abort() // the client cannot finish closing while a write to a dead peer is blocked
	} else if s != nil && !isClosed(s.retired) {
		return s, nil
	}
	var errs []error
	for range c.settings.Hosts {
		host := c.settings.Hosts[c.nextHost]
		c.nextHost = (c.nextHost + 1) % len(c.settings.Hosts)
		s, err := c.dial(ctx, host)
		if err == nil {
			c.current = s
			s.channels = newChannelPool(int(s.Config.ChannelMax))
			c.watch(s)
			return s, nil
		}
		errs = append(errs, fmt.Errorf("connect to %s: %w", host, err))
		if ctx.Err() != nil {
			break
		}
	}
	return nil, errors.Join(errs...)
}

func (c *connector) dial(ctx context.Context, host string) (*session, error) {
	// A silent host must leave time for the others.
	ctx, cancel := context.WithTimeout(ctx, c.settings.ConnectTimeout/time.Duration(len(c.settings.Hosts)))
	defer cancel()

	cfg := c.client
	cfg.Recovery = nil                                // the client's own would race with get
	cfg.TLSClientConfig = cfg.TLSClientConfig.Clone() // the client writes the host's name into it
	cfg.Properties = amqp091.NewConnectionProperties()
	cfg.Properties.SetClientConnectionName("oncemill " + c.role)
	maps.Copy(cfg.Properties, c.client.Properties)

	s := &session{retired: make(chan struct{})}
	s.retire = sync.OnceFunc(func() { close(s.retired) })
	disarm := func() bool { return true }
	cfg.Dial = func(network, addr string) (_ net.Conn, err error) {
		if c.client.Dial != nil {
			s.socket, err = dialUnder(ctx, func() (net.Conn, error) { return c.client.Dial(network, addr) })
		} else {
			s.socket, err = new(net.Dialer).DialContext(ctx, network, addr)
		}
		if err == nil {
			disarm = context.AfterFunc(ctx, s.abort) // the handshake takes no context
			if c.settings.Heard != nil {
				return heardConn{s.socket, sync.OnceFunc(c.settings.Heard)}, nil
			}
		}
		return s.socket, err
	}

	target := url.URL{Scheme: "amqp", User: c.settings.URL.User, Host: host, Path: c.settings.URL.Path}
	if cfg.TLSClientConfig != nil {
		target.Scheme = "amqps"
	}
	var err error
	s.Connection, err = amqp091.DialConfig(target.String(), cfg)
	if !disarm() {
		return nil, fmt.Errorf("no answer: %w", context.Cause(ctx))
	}
	if parseErr, ok := errors.AsType[*url.Error](err); ok {
		err = parseErr.Err // the outer error quotes the URL, with its password
	}
	return s, err
}

// heardConn calls heard when it reads something.
type heardConn struct {
	net.Conn

	heard func()
}

func (c heardConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heard()
	}
	return n, err
}

// dialUnder gives a context to the user's dial function, which has none.
func dialUnder(ctx context.Context, dial func() (net.Conn, error)) (net.Conn, error) {
	var socket net.Conn
	result := make(chan error)
	go func() {
		var err error
		socket, err = dial()
		select {
		case result <- err:
		case <-ctx.Done():
			if err == nil {
				_ = socket.Close()
			}
		}
	}()
	select {
	case err := <-result:
		return socket, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// watch follows a session's alarms, and hangs up once it is retired and its calls have timed out.
func (c *connector) watch(s *session) {
	events, ended := s.NotifyBlocked(make(chan amqp091.Blocking, 8)), make(chan struct{})
	c.watchers.Go(func() {
		select {
		case <-s.retired:
		case <-ended:
			return
		}
		defer s.abort()
		select {
		case <-time.After(c.settings.PublishTimeout):
		case <-c.closed:
		case <-ended:
		}
	})
	c.watchers.Go(func() {
		defer close(ended)
		for event := range events {
			if event.Active {
				s.alarm.Store(&event.Reason)
				c.settings.Logger.Warn("RabbitMQ is blocking publishers", "reason", event.Reason)
			} else {
				s.alarm.Store(nil)
				c.settings.Logger.Info("RabbitMQ accepts publishers again")
			}
		}
	})
}

// close says goodbye if the broker is listening, and hangs up in any case.
func (c *connector) close() {
	_ = c.lock.Acquire(context.Background(), 1) // fails only if the context ends
	defer c.lock.Release(1)
	close(c.closed)
	if s := c.current; s != nil {
		if s.blocked() == nil && !isClosed(s.retired) {
			timer := time.AfterFunc(c.settings.CloseTimeout, s.abort)
			_ = s.Close() // all that mattered was confirmed or acked before this
			timer.Stop()
		}
		s.abort()
	}
	c.watchers.Wait()
}

// abort fails every client call that is waiting on the session.
func (s *session) abort() { _ = s.socket.Close() }

func (s *session) blocked() error {
	if reason := s.alarm.Load(); reason != nil {
		return fmt.Errorf("the broker is blocking publishers: %s", *reason)
	}
	return nil
}

// refused reports whether a dial failed for a reason that waiting will not mend.
func refused(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || hasCode(err, amqp091.AccessRefused) || hasCode(err, amqp091.NotAllowed)
}

func hasCode(err error, code int) bool {
	e, ok := errors.AsType[*amqp091.Error](err)
	return ok && e != nil && e.Code == code
}
