package stack

// This file is where the stack meets the consumer registry. Each subscription of a handler
// is a member there, from its start or its first message until it begins to close.

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/wire/identity"
	"github.com/oncemill/oncemill/internal/wire/subscription"
)

// registry is the stack's part of the consumer registry.
type registry struct {
	*consumers.Registry

	mu sync.Mutex
	// routers holds those that the stack is installed on, until they have run and stopped.
	routers map[*message.Router]*installedRouter
	// late holds the members that have started, but could not join then.
	late map[*consumers.Member]struct{}
}

type installedRouter struct {
	// handlers is nil until the router has begun to subscribe.
	handlers      []string
	subscriptions int
}

// registration is one consumer's members.
type registration struct {
	// members holds a *consumers.Member for each *subscription.Subscription. The nil one is
	// for the messages that have no subscription, and its member is never closed.
	members sync.Map
	// newest is the member that was made last. It may be closed.
	newest atomic.Pointer[consumers.Member]
	// adding is held while a member is made.
	adding sync.Mutex
}

func (r *registration) each(f func(*consumers.Member)) {
	for _, member := range r.members.Range {
		f(member.(*consumers.Member))
	}
}

func (r *registry) init(s *Stack) {
	cfg := s.cfg.Registry
	if !identity.IsDefault(s.cfg.Identifier.Extract) {
		cfg.Keying = tables.KeyedByExtractor
	}
	r.Registry = consumers.NewRegistry(s.engine, cfg)
	r.routers, r.late = map[*message.Router]*installedRouter{}, map[*consumers.Member]struct{}{}
}

// expectRouter notes a router that the stack is installed on.
func (r *registry) expectRouter(router *message.Router) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.routers[router] == nil {
		r.routers[router] = &installedRouter{}
	}
}

// noteRouter reads a router's handlers during a Subscribe, whose context is ctx. That is
// the only safe time, because Router.Handlers takes no lock and the router then holds it.
func (r *registry) noteRouter(ctx context.Context, router *message.Router) {
	r.mu.Lock()
	defer r.mu.Unlock()
	installed := r.routers[router]
	if installed == nil {
		installed = &installedRouter{}
		r.routers[router] = installed
	}
	installed.handlers = slices.Collect(maps.Keys(router.Handlers()))
	installed.subscriptions++
	context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if installed.subscriptions--; installed.subscriptions == 0 {
			delete(r.routers, router)
		}
	})
}

// handlers lists those of all the installed routers. complete is false while one has yet to run.
func (r *registry) handlers() (names []string, complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	complete = true
	for _, installed := range r.routers {
		names, complete = append(names, installed.handlers...), complete && installed.handlers != nil
	}
	return names, complete
}

func (s *Stack) routerConsumers() []string {
	names, _ := s.registry.handlers()
	for i, handler := range names {
		if pin, pinned := s.cfg.Identifier.Pins[handler]; pinned {
			names[i] = pin
		}
	}
	return names
}

// memberFor returns the member of a subscription, which may be nil. It makes one from h if
// there is none, and fails if the subscription is closing.
func (s *Stack) memberFor(c *consumer, sub *subscription.Subscription, h consumers.Handler) (*consumers.Member, error) {
	r := &c.registration
	r.adding.Lock()
	defer r.adding.Unlock()
	if member, ok := r.members.Load(sub); ok {
		return member.(*consumers.Member), nil
	}
	h.Name = c.name
	if handlers, _ := s.registry.handlers(); slices.Contains(handlers, h.HandlerName) {
		h.RouterConsumers = s.routerConsumers
	}
	release := func() {}
	if sub != nil {
		if release, h.Closes = sub.Hold(); !h.Closes {
			return nil, context.Canceled
		}
		h.Group, h.Groups, h.End, h.SkipsBefore = sub.Group, sub.Groups, sub.End, sub.SkipsBefore
	}
	member := s.registry.NewMember(h)
	r.members.Store(sub, member)
	r.newest.Store(member)
	if sub != nil {
		context.AfterFunc(sub.Context(), func() {
			defer release() // so that router.Close waits for the stop to be stored
			r.members.Delete(sub)
			member.Close(sub.Context())
		})
	}
	return member, nil
}

// start begins a handler's consumer ahead of its first message. An error fails the router's Run.
func (s *Stack) start(ctx context.Context, handler string, sub *subscription.Subscription) error {
	name, err := s.cfg.Identifier.Names.NameOf(handler, s.cfg.Identifier.Pins)
	if err != nil {
		return err
	}
	c := s.consumerNamed(name)
	member, err := s.memberFor(c, sub, consumers.Handler{HandlerName: handler, Topic: sub.Topic, Intake: tables.IntakeFromStart})
	if err != nil {
		return nil //nolint:nilerr // the router is closing already
	}
	// An outage does not stop the router. Nor does a missing consumer, while it may yet turn up
	// in another router. The handler gets no message until it has joined.
	_, complete := s.registry.handlers()
	if err = member.Join(ctx); complete && consumers.IsProbableRename(err) {
		err = member.JoinAtStart(ctx)
	}
	if errors.Is(err, consumers.ErrRefused) && (complete || !consumers.IsProbableRename(err)) {
		return err
	}
	s.registry.setLate(member, err != nil)
	s.poller.attach(c, sub)
	return nil
}

func (r *registry) setLate(member *consumers.Member, late bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.late, member); late {
		r.late[member] = struct{}{}
	}
}

// admit comes before each try. It waits while the consumer is paused, and then sets m.Fence.
// stacked is false for [Stack.TryOnce].
func (s *Stack) admit(c *consumer, m *Message, stacked bool) (err error) {
	arrival := m.arrival
	if !stacked {
		arrival = m.wayBack()
	}
	var sub *subscription.Subscription
	if arrival != nil {
		sub = arrival.Subscription
	}
	if member, ok := c.registration.members.Load(sub); ok {
		m.member = member.(*consumers.Member)
	} else {
		h := consumers.Handler{HandlerName: message.HandlerNameFromCtx(m.Ctx), Topic: m.Topic}
		if m.arrival != nil {
			h.Intake = tables.IntakeFromFirstMessage
		}
		if m.member, err = s.memberFor(c, sub, h); err != nil {
			return err
		}
	}
	if m.Fence = m.member.EnterNow(); m.Fence == nil {
		ctx, cancel := subscription.UntilClosing(m.Ctx)
		defer cancel()
		if m.Fence, err = m.member.Enter(ctx, m.Key); err != nil {
			return err
		}
	}
	if m.arrival != nil {
		s.poller.attach(c, sub)
	}
	if arrival != nil && m.member.KeysAsSent() && identity.Rekeyed(arrival.Original, m.Msg, m.Topic) {
		return m.member.NoteRekeyed(m.Ctx)
	}
	return nil
}

// leave comes after each try that admit has let through.
func (m *Message) leave(applied bool) {
	if applied {
		m.member.NoteApplied()
	}
}

// checkStored comes between storing a message and its ack. After [consumers.ErrFenced] the
// message must stay with the broker, because a merge may have passed its row by.
func (c *consumer) checkStored(ctx context.Context) error {
	return c.registration.newest.Load().CheckStored(ctx)
}

// refreshRegistry is called by the poller, once for each pollInterval. A failure is not
// logged, because the poller's own statement reports an outage.
func (s *Stack) refreshRegistry(ctx context.Context) {
	r := &s.registry
	_ = r.Refresh(ctx)

	r.mu.Lock()
	late := slices.Collect(maps.Keys(r.late))
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, pollInterval)
	defer cancel()
	for _, member := range late {
		if err := member.Join(ctx); err == nil || errors.Is(err, consumers.ErrClosed) {
			r.setLate(member, false)
		}
	}
}

// isPaused keeps the poller from leasing a consumer's rows.
func (s *Stack) isPaused(c *consumer) (paused bool) {
	c.registration.each(func(member *consumers.Member) {
		paused = paused || (member.Intake != tables.IntakeNone && member.Stopped())
	})
	return paused
}

// noteSlowed must not block.
func (s *Stack) noteSlowed(c *consumer, slowed bool) {
	c.registration.each(func(member *consumers.Member) { member.SetSlowed(slowed) })
}
