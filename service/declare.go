package service

// This file creates the handlers' groups. Each broker has a goroutine of its own, and the service
// starts without one that is down. That broker's subscriptions and topics wait for its declared channel.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/engine"
)

const (
	// slowBrokerLimit is how long the start waits for brokers that answer, once another is ready.
	slowBrokerLimit = 10 * time.Second
	// clockSkew is how far the clock that stamps a message may be behind the database's.
	clockSkew = 10 * time.Second
)

// declareGroups returns when each broker has its groups or is down, and at least one has them,
// or else when ctx ends. The others go on in work, which gets any error that waiting cannot mend.
func (s *Service) declareGroups(ctx context.Context, work *errgroup.Group) {
	starting, started := context.WithCancel(ctx)
	defer started()
	ready := make(chan struct{}, len(s.brokers))
	for name, b := range s.brokers {
		work.Go(func() error {
			for _, h := range s.handlers {
				if err := s.declare(ctx, starting, name, h); ctx.Err() != nil {
					return nil
				} else if err != nil {
					return fmt.Errorf("handler %.255q: %w", h.name, err)
				}
			}
			close(b.declared)
			ready <- struct{}{}
			return nil
		})
	}
	select {
	case <-ready:
	case <-ctx.Done():
		return
	}
	patience, cancel := context.WithTimeout(ctx, slowBrokerLimit)
	defer cancel()
	for _, b := range s.brokers {
		b.awaitDeclaredOrDown(patience)
	}
}

func (b broker) awaitDeclaredOrDown(ctx context.Context) {
	for answers := true; answers; {
		select {
		case <-b.declared:
			return
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
		check, cancel := context.WithTimeout(ctx, checkLimit)
		answers = b.Check(check) == nil
		cancel()
	}
}

// declare waits for the named broker. starting ends when the handlers begin to subscribe.
func (s *Service) declare(ctx, starting context.Context, name string, h handler) error {
	b := s.brokers[name]
	if !h.reads(name) || b.Config().NoAutoCreate && h.opts.Start == adapters.FromOldest() {
		return nil
	}
	for try := 1; ; try++ {
		var err error
		if h.opts.Start == adapters.FromNow() && len(s.brokers) > 1 {
			err = s.declareFromFirstStart(ctx, starting, b, h)
		} else {
			err = b.DeclareFrom(ctx, h.topic, s.groupOf(h), h.opts.Start)
		}
		if !errors.Is(err, oncemill.ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		if try%20 == 1 {
			s.log.WarnContext(ctx, "handlers are waiting for the broker", "broker", name, "error", err)
		}
		backoff.Sleep(ctx, backoff.Delay(try, 100*time.Millisecond, 3*time.Second))
	}
}

// declareFromFirstStart gives a handler one "now" on all brokers: when it first ran. Its group may
// be made on a broker long after that, because the broker was down or has just been added, and
// must not skip what was routed there meanwhile.
func (s *Service) declareFromFirstStart(ctx, starting context.Context, b broker, h handler) error {
	e := engine.Of(s.store)
	consumer, found, err := e.Tables().Consumers.Find(ctx, e.Pool(), s.consumerOf(h))
	switch {
	case err != nil:
		return backoff.Unavailable(err)
	case found && consumer.Topic == h.topic:
		return b.DeclareFrom(ctx, h.topic, s.groupOf(h), adapters.FromTime(consumer.CreatedAt.Add(-clockSkew)))
	}
	// The handler is new. If the service starts before this call succeeds, it fails as an outage
	// does, and a later try finds the handler in the registry.
	return b.DeclareFrom(starting, h.topic, s.groupOf(h), adapters.FromNow())
}

// groupOf follows a pinned consumer name, so that a renamed handler keeps its place at the broker.
func (s *Service) groupOf(h handler) string {
	return cmp.Or(h.opts.Group, s.cfg.Name+"_"+s.consumerOf(h))
}

func (s *Service) consumerOf(h handler) string { return cmp.Or(s.cfg.Guard.Consumers[h.name], h.name) }
