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

	"github.com/oncemill/oncemill/internal/driver"
)

// link is a connection that is dialled when it is needed and not there.
type link struct {
	settings driver.Settings
	client   amqp091.Config
	role     string

	// lock is a mutex that can be waited for under a context.
	lock     chan struct{}
	current  *session
	nextHost int
	watchers sync.WaitGroup
}

// session is one life of a link.
type session struct {
	*amqp091.Connection

	socket net.Conn
	// alarm is why the broker has blocked the connection, or nil.
	alarm atomic.Pointer[string]
}

func newLink(s driver.Settings, client amqp091.Config, role string) *link {
	return &link{settings: s, client: client, role: role, lock: make(chan struct{}, 1)}
}

// get returns the open session, or tries each host once for a new one.
func (l *link) get(ctx context.Context) (*session, error) {
	select {
	case l.lock <- struct{}{}:
		defer func() { <-l.lock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if l.current != nil && !l.current.IsClosed() {
		return l.current, nil
	}
	var errs []error
	for range l.settings.Hosts {
		host := l.settings.Hosts[l.nextHost]
		l.nextHost = (l.nextHost + 1) % len(l.settings.Hosts)
		s, err := l.dial(ctx, host)
		if err == nil {
			l.current = s
			l.watchAlarms(s)
			return s, nil
		}
		errs = append(errs, fmt.Errorf("connect to %s: %w", host, err))
		if ctx.Err() != nil {
			break
		}
	}
	return nil, errors.Join(errs...)
}

func (l *link) dial(ctx context.Context, host string) (*session, error) {
	// A silent host must leave time for the others.
	ctx, cancel := context.WithTimeout(ctx, l.settings.ConnectTimeout/time.Duration(len(l.settings.Hosts)))
	defer cancel()

	cfg := l.client
	cfg.Recovery = nil                                // the client's own would race with get
	cfg.TLSClientConfig = cfg.TLSClientConfig.Clone() // the client writes the host's name into it
	cfg.Properties = amqp091.NewConnectionProperties()
	cfg.Properties.SetClientConnectionName("oncemill " + l.role)
	maps.Copy(cfg.Properties, l.client.Properties)

	s := &session{}
	disarm := func() bool { return true }
	cfg.Dial = func(network, addr string) (_ net.Conn, err error) {
		if l.client.Dial != nil {
			s.socket, err = l.client.Dial(network, addr)
		} else {
			s.socket, err = new(net.Dialer).DialContext(ctx, network, addr)
		}
		if err == nil {
			disarm = context.AfterFunc(ctx, s.abort) // the handshake takes no context
		}
		return s.socket, err
	}

	target := url.URL{Scheme: "amqp", User: l.settings.URL.User, Host: host, Path: l.settings.URL.Path}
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

func (l *link) watchAlarms(s *session) {
	events := s.NotifyBlocked(make(chan amqp091.Blocking, 8))
	l.watchers.Go(func() {
		for event := range events {
			if event.Active {
				s.alarm.Store(&event.Reason)
				l.settings.Logger.Warn("RabbitMQ is blocking publishers", "reason", event.Reason)
			} else {
				s.alarm.Store(nil)
				l.settings.Logger.Info("RabbitMQ accepts publishers again")
			}
		}
	})
}

// close says goodbye if the broker is listening, and hangs up in any case.
func (l *link) close() {
	l.lock <- struct{}{}
	defer func() { <-l.lock }()
	if s := l.current; s != nil {
		if s.blocked() == nil {
			timer := time.AfterFunc(l.settings.CloseTimeout, s.abort)
			_ = s.Close() // all that mattered was confirmed or acked before this
			timer.Stop()
		}
		s.abort()
	}
	l.watchers.Wait()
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
