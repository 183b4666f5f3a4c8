package adapters

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/wire"
)

// A closed broker says nothing about a message, so a relay keeps its row.
var errClosed = backoff.Unavailable(errors.New("the broker is closed"))

// Broker is an open broker. It is safe for concurrent use.
type Broker struct {
	cfg Config
	// link is nil until the driver has connected. Use [Broker.connection].
	link atomic.Pointer[link]
	// connecting is nil if the driver had connected when Open returned.
	connecting *retry
	starting   lateSubscriptions
	// failing is set while the last Check has failed.
	failing atomic.Bool

	// skips has a time.Time for each [2]string{topic, group} that DeclareFrom has started late.
	skips sync.Map

	reading       groupsByTopic
	subscriptions *lifetime
	requests      *lifetime
	// aborted ends the calls that outlast the close timeout, and the connecting.
	aborted context.Context
	abort   context.CancelFunc

	closeOnce sync.Once
	closeErr  error
}

// link is a driver's connection.
type link struct {
	conn driver.Conn
	// bursts asks conn only once, because a relay asks for each batch.
	bursts func() wire.PublishBurst
}

func init() {
	driver.ConnOf = func(broker any) driver.Conn {
		conn, _ := broker.(*Broker).connection()
		return conn
	}
	driver.SubscriberAfter = func(broker any, group string, ready <-chan struct{}) message.Subscriber {
		return &subscriber{broker: broker.(*Broker), group: group, life: newLifetime(), ready: ready}
	}
	driver.IsJoining = func(broker any) bool { return broker.(*Broker).starting.anyUnstarted() }
}

func newBroker(cfg Config, conn driver.Conn) *Broker {
	b := newUnconnectedBroker(cfg)
	b.setConnection(conn)
	return b
}

func newUnconnectedBroker(cfg Config) *Broker {
	b := &Broker{cfg: cfg, subscriptions: newLifetime(), requests: newLifetime()}
	b.aborted, b.abort = context.WithCancel(context.Background())
	return b
}

func (b *Broker) setConnection(conn driver.Conn) {
	b.link.Store(&link{conn, sync.OnceValue(func() wire.PublishBurst { return wire.BurstsOf(conn) })})
}

// connection returns the driver's own Conn, with whatever optional interfaces it has.
// Until there is one, the error says why, and wraps [oncemill.ErrUnavailable].
func (b *Broker) connection() (driver.Conn, error) {
	if l := b.link.Load(); l != nil {
		return l.conn, nil
	}
	// Only as text: whatever the cause is marked as, it says nothing about a message.
	return nil, backoff.Unavailable(errors.New("not connected yet: " + b.connecting.cause().Error()))
}

// Publisher returns the broker's publisher. Its Publish returns nil once the
// broker has every message, and gives up when any message's context ends.
// After an error some of the messages may have arrived. The error is
// [oncemill.Permanent] if the broker will never take one of them, and wraps
// [oncemill.ErrUnavailable] if it may later.
//
// Its Close does nothing, because a router handler that stops closes its
// publisher while others still use it. [Broker.Close] ends it.
func (b *Broker) Publisher() message.Publisher { return publisher{b} }

// Subscriber returns a new member of a consumer group. Each group gets every
// message of a topic, and its members share them, so give each handler a group
// of its own. Closing the subscriber ends only its own subscriptions.
//
// A message's context carries an [oncemill.Delivery]. It is cancelled after
// the ack or nack. When the subscription ends or loses the message, a handler
// that is running has [Config.CloseTimeout] to finish before it is cancelled.
func (b *Broker) Subscriber(group string) message.Subscriber {
	return &subscriber{broker: b, group: group, life: newLifetime()}
}

// Declare creates a topic and consumer groups ahead of use, so that each group
// gets what is published before its first subscriber starts. What exists
// already is left as it is.
func (b *Broker) Declare(ctx context.Context, topic string, groups ...string) error {
	err := checkNames(topic, groups...)
	if err == nil {
		err = b.callConn(ctx, func(ctx context.Context, conn driver.Conn) error { return conn.Declare(ctx, topic, groups) })
	}
	if err != nil {
		return fmt.Errorf("adapters: declare %.255q: %w", topic, err)
	}
	return nil
}

// Close ends every subscription, waits for handlers and then for publishes
// under way, each for up to the close timeout, and disconnects. Messages that
// were not acked stay with the broker. Close may be called again.
func (b *Broker) Close() error {
	b.closeOnce.Do(func() {
		// Handlers that are finishing may still publish.
		b.subscriptions.end()
		timer := time.AfterFunc(b.cfg.CloseTimeout, b.abort)
		b.requests.end()
		timer.Stop()
		b.abort()
		if b.connecting != nil {
			<-b.connecting.done // its last try may yet succeed
		}
		if l := b.link.Load(); l != nil {
			if err := l.conn.Close(); err != nil {
				b.closeErr = fmt.Errorf("adapters: close %s: %w", b.cfg, err)
			}
		}
	})
	return b.closeErr
}

// callConn is call for a request that needs the connection.
func (b *Broker) callConn(ctx context.Context, request func(context.Context, driver.Conn) error) error {
	return b.call(ctx, func(ctx context.Context) error {
		conn, err := b.connection()
		if err != nil {
			return err
		}
		return request(ctx, conn)
	})
}

// call runs one request to the broker, under the publish timeout.
func (b *Broker) call(ctx context.Context, request func(context.Context) error) error {
	if !b.requests.enter() {
		return errClosed
	}
	defer b.requests.leave()
	ctx, cancel := context.WithTimeout(ctx, b.cfg.PublishTimeout)
	defer cancel()
	defer context.AfterFunc(b.aborted, cancel)()

	err := ctx.Err()
	if err == nil {
		err = request(ctx)
	}
	if err == nil || ctx.Err() == nil || oncemill.IsPermanent(err) {
		return err
	}
	if cause := context.Cause(ctx); !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	return backoff.Unavailable(err)
}

func checkNames(topic string, groups ...string) error {
	if err := checkName("topic", topic, oncemill.MaxTopicBytes); err != nil {
		return err
	}
	for _, group := range groups {
		if err := checkName("group", group, oncemill.MaxConsumerBytes); err != nil {
			return err
		}
	}
	return nil
}

func checkName(kind, name string, limit int) error {
	switch {
	case name == "":
		return oncemill.Permanent(fmt.Errorf("the %s is empty", kind))
	case len(name) > limit:
		return oncemill.Permanent(fmt.Errorf("the %s is %d bytes, the limit is %d", kind, len(name), limit))
	}
	return nil
}
