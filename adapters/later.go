package adapters

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/broker/window"
)

// This file is [Config.ConnectLater]. A driver's Open and Subscribe fail in an outage, and
// outlast outages only once they have succeeded. So each is tried until it has.

const (
	// startWait is how long Open and Subscribe wait to learn of a refusal.
	startWait = 2 * time.Second
	// loginWait is how long Open waits instead, once the driver has heard from the broker.
	// RabbitMQ holds back its refusal of a password for three seconds.
	loginWait = 5 * time.Second
	// overdueAfter is how long a subscription may fail to start before Check reports it.
	overdueAfter = 30 * time.Second
)

// openLater returns a broker that is connected, or else is connecting in the background.
func openLater(ctx context.Context, cfg Config, spec driver.Spec, settings driver.Settings) (*Broker, error) {
	b := newUnconnectedBroker(cfg)
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	timer := time.AfterFunc(startWait, giveUp)
	defer timer.Stop()
	settings.Heard = sync.OnceFunc(func() {
		if timer.Stop() {
			timer.Reset(loginWait)
		}
	})

	var err error
	b.connecting, err = tryOrRetry(b.aborted, patience, cfg.Logger.With("broker", cfg), "connect to the broker", func() error {
		conn, err := connect(b.aborted, spec, settings)
		if err == nil {
			b.setConnection(conn)
		}
		return err
	})
	// A deadline only shortens the wait, but a caller that cancels wants no broker.
	if err == nil && errors.Is(ctx.Err(), context.Canceled) {
		err = backoff.Unavailable(ctx.Err())
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// join is [driver.Conn.Subscribe], which with ConnectLater may go on in the background. It
// also does so while ready, unless that is nil, has yet to be closed.
func (b *Broker) join(ctx context.Context, topic, group string, ready <-chan struct{}, win *window.Window) (stop func() error, err error) {
	var awaited []<-chan struct{}
	held := ready != nil && !isClosed(ready)
	if held {
		awaited = append(awaited, ready)
	}
	if b.connecting != nil {
		awaited = append(awaited, b.connecting.done)
	}
	var leave func() error
	try := func() error {
		for _, signal := range awaited {
			select {
			case <-signal:
			case <-ctx.Done():
				return backoff.Unavailable(ctx.Err())
			}
		}
		conn, err := b.connection()
		if err == nil {
			leave, err = conn.Subscribe(ctx, topic, group, win)
		}
		return err
	}
	if !b.cfg.ConnectLater && !held {
		err := try()
		return leave, err
	}

	// A router subscribes its handlers in turn, and must not wait for a silent broker once for each.
	wait := startWait
	if held || b.link.Load() == nil || b.starting.anyUnanswered() {
		wait = 0
	}
	patience, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	joining, err := tryOrRetry(ctx, patience, b.cfg.Logger.With("topic", topic, "group", group), "start the subscription", try)
	if joining == nil {
		return leave, err
	}
	unlist := b.starting.add(joining, topic, group)
	return func() error {
		<-joining.done
		unlist()
		if leave == nil {
			return nil
		}
		return leave()
	}, nil
}

// lateSubscriptions lists the subscriptions that had not started when their Subscribe returned.
type lateSubscriptions struct {
	mu    sync.Mutex
	names map[*retry]string
}

// add lists a subscription until remove is called.
func (l *lateSubscriptions) add(joining *retry, topic, group string) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.names == nil {
		l.names = map[*retry]string{}
	}
	l.names[joining] = fmt.Sprintf("%q as %q", topic, group)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.names, joining)
	}
}

// unstarted yields the name of each that is still being tried, and its failure, which may be nil.
func (l *lateSubscriptions) unstarted(yield func(string, *failure) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for joining, name := range l.names {
		if !isClosed(joining.done) && !yield(name, joining.failure.Load()) {
			return
		}
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// anyUnstarted reports whether one of them is still being tried.
func (l *lateSubscriptions) anyUnstarted() bool {
	for range l.unstarted {
		return true
	}
	return false
}

// anyUnanswered reports whether one of them is still waiting for the end of its first try.
func (l *lateSubscriptions) anyUnanswered() bool {
	for _, f := range l.unstarted {
		if f == nil {
			return true
		}
	}
	return false
}

// overdue returns the error of one that has been failing for too long, or nil.
func (l *lateSubscriptions) overdue() error {
	for name, f := range l.unstarted {
		if f != nil && time.Since(f.since) >= overdueAfter {
			// Only as text: a permanent cause would make Check's error permanent too.
			return fmt.Errorf("the subscription to %s cannot start: %s", name, f.latest.Error())
		}
	}
	return nil
}
