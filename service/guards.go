package service

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/store"
)

// guards puts a service's handlers on its router. A guard has one set of settings and one
// poller, so handlers whose options are equal share one.
type guards struct {
	service *Service
	plain   map[guardKey]*middleware.Guard
	leased  map[guardKey]*lease.Guard
}

// guardKey is the options that a guard is made from.
type guardKey struct {
	maxAttempts, groupSize          int
	minBackoff, maxBackoff, timeout time.Duration
	holdKeys                        bool
	// owner is the handler's name if its options have functions, which cannot be compared.
	owner string
}

func keyOf(h handler) guardKey {
	o := h.opts
	key := guardKey{o.MaxAttempts, o.GroupSize, o.MinBackoff, o.MaxBackoff, o.Timeout, o.HoldKeys, ""}
	if o.ID != nil || o.Compare != nil {
		key.owner = h.name
	}
	return key
}

// addHandlers returns the subscribers that it has made.
func (s *Service) addHandlers() ([]message.Subscriber, error) {
	g := guards{s, map[guardKey]*middleware.Guard{}, map[guardKey]*lease.Guard{}}
	if s.hasPlainHandlers = len(s.router.Handlers()) > 0; s.hasPlainHandlers {
		forPlainHandlers, err := g.plainFor(handler{})
		if err != nil {
			return nil, err
		}
		forPlainHandlers.Install(s.router)
	}
	var subscribers []message.Subscriber
	readers := map[[2]string]string{}
	for _, h := range s.handlers {
		err, place := h.mistake, [2]string{h.topic, s.groupOf(h)}
		if other, taken := readers[place]; err == nil && taken {
			err = fmt.Errorf("the handler %q reads the topic with the same group, so each would miss messages", other)
		} else if err == nil && s.router.Handlers()[h.name] != nil {
			err = errors.New("a handler on the router has that name")
		}
		readers[place] = h.name
		sub := s.subscriberFor(h)
		if subscribers = append(subscribers, sub); err == nil {
			err = g.add(h, sub)
		}
		if err != nil {
			return nil, fmt.Errorf("handler %.255q: %w", h.name, err)
		}
	}
	return subscribers, nil
}

func (g guards) add(h handler, sub message.Subscriber) error {
	if h.opts.Outside {
		guard, err := g.leasedFor(h)
		if err == nil {
			_, err = guard.AddHandler(g.service.router, h.name, h.topic, sub, h.run, h.then)
		}
		return err
	}
	guard, err := g.plainFor(h)
	if err == nil {
		guard.AddHandler(g.service.router, h.name, h.topic, sub, func(msg *message.Message) error {
			_, err := h.run(msg)
			return err
		})
	}
	return err
}

func (g guards) plainFor(h handler) (guard *middleware.Guard, err error) {
	key := keyOf(h)
	if g.plain[key] == nil {
		g.plain[key], err = middleware.NewGuard(g.service.store, g.configFor(h.opts))
	}
	return g.plain[key], err
}

func (g guards) leasedFor(h handler) (guard *lease.Guard, err error) {
	if h.opts.GroupSize > 1 {
		return nil, errors.New("an outside effect cannot have a GroupSize")
	}
	key, c := keyOf(h), g.configFor(h.opts)
	if g.leased[key] == nil {
		g.leased[key], err = lease.NewGuard(lease.SQL(g.service.store), lease.Config{
			ID: c.ID, Compare: c.Compare, Consumers: c.Consumers, NewConsumers: c.NewConsumers, Service: c.Service,
			Timeout: c.Timeout, MaxAttempts: c.MaxAttempts, MinBackoff: c.MinBackoff, MaxBackoff: c.MaxBackoff, HoldKeys: c.HoldKeys,
			// A mark expires with no look at the broker's retention, so the setting can only lengthen its life.
			Retention: min(max(g.service.cfg.Retention.Age, store.DefaultRetention), longestLeaseRetention),
		})
	}
	return g.leased[key], err
}

// longestLeaseRetention stands for forever, because a lease's mark is stored with its expiry.
const longestLeaseRetention = 100 * 365 * 24 * time.Hour

// configFor lays a handler's options over the service's.
func (g guards) configFor(o Options) middleware.Config {
	c := g.service.cfg.Guard
	c.Outbox, c.Service = g.service.outbox, g.service.cfg.Name
	c.MaxAttempts, c.GroupSize = cmp.Or(o.MaxAttempts, c.MaxAttempts), cmp.Or(o.GroupSize, c.GroupSize)
	c.MinBackoff, c.MaxBackoff = cmp.Or(o.MinBackoff, c.MinBackoff), cmp.Or(o.MaxBackoff, c.MaxBackoff)
	c.Timeout, c.HoldKeys = cmp.Or(o.Timeout, c.Timeout), o.HoldKeys || c.HoldKeys
	if o.ID != nil {
		c.ID = o.ID
	}
	if o.Compare != nil {
		c.Compare = o.Compare
	}
	return c
}
