package consumers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

// Handler describes a guarded handler.
type Handler struct {
	// Name is the consumer name, and HandlerName the router's, which is empty outside a router.
	Name, HandlerName string
	// Topic and Group are empty where they are not known.
	Topic, Group string
	Intake       tables.Intake
	// SkipsBefore is set, by this process's clock, if a new group passes over older messages.
	SkipsBefore time.Time
	// RouterConsumers returns the consumer names of all the handlers in the routers that the
	// guard is installed on. It is nil if this handler's router is not one of them.
	RouterConsumers func() []string
	// Groups returns the group of each of this process's subscriptions to Topic. It may be nil.
	Groups func() []string
	// Closes is set if [Member.Close] will be called when the handler stops.
	Closes bool
	// End, unless it is nil, stops the handler. A consumer that has been merged into another
	// must leave its group, or it would keep partitions or a queue from its heir.
	End func()
}

// Member is one handler in the registry. It is safe for concurrent use.
type Member struct {
	Handler
	registry *Registry

	// view is nil until the member has joined.
	view            atomic.Pointer[view]
	applied, slowed atomic.Bool
	// rekeyed is set once the table has been told that middleware changes the keys.
	rekeyed atomic.Bool
	// toldSlowed belongs to whoever holds the registry's beating lock.
	toldSlowed bool

	// joining guards the rest.
	joining sync.Mutex
	closed  bool
	// refusal is the last answer, which stands for refusalLasts from refusedAt.
	refusal                   error
	refusedAt, firstRefusedAt time.Time
	// logged is set once a refusal has been logged.
	logged bool
	// firstSeen holds the heartbeat that each missing consumer had when it was first missed.
	firstSeen map[string]time.Time
}

// standing is what the consumer table says about one name.
type standing struct {
	paused bool
	// mergedInto is set from the start of a merge of this consumer into another.
	mergedInto string
	// receiving is set during the first step of a merge of another consumer into this one.
	receiving bool
	// adoptFrom names that other consumer during the second step.
	adoptFrom string
}

func standingOf(name string, rows []tables.Consumer) (s standing) {
	for _, row := range rows {
		switch {
		case row.Name == name:
			s.paused, s.mergedInto = row.State == tables.ConsumerPaused, row.MergedInto
		case row.MergedInto == name && row.State == tables.ConsumerMerging:
			s.receiving = true
		case row.MergedInto == name && row.State == tables.ConsumerMoving:
			s.adoptFrom = row.Name
		}
	}
	return s
}

func (s standing) stopped() bool { return s.paused || s.receiving || s.mergedInto != "" }

// view is a member's standing, as read by a statement that was sent at asked. It never changes.
type view struct {
	standing
	asked time.Time
	// unmergedSince is a time after which no merge has brought the consumer waiting rows.
	unmergedSince time.Time
	member        *Member
}

// since goes by both of Go's clocks, because the monotonic one stops while a machine is suspended.
func since(t time.Time) time.Duration {
	now := time.Now()
	return max(now.Sub(t), now.Round(0).Sub(t))
}

// NewMember returns a member that has not joined yet.
func (r *Registry) NewMember(h Handler) *Member {
	return &Member{Handler: h, registry: r, firstSeen: map[string]time.Time{}}
}

func (m *Member) see(ctx context.Context, now standing, asked time.Time) {
	var before standing
	v := &view{standing: now, asked: asked, unmergedSince: time.Now(), member: m}
	if old := m.view.Load(); old != nil {
		// A merge's first step lasts longer than Trust, so only a longer gap can hide one.
		if before = old.standing; !before.receiving && since(old.asked) < Trust {
			v.unmergedSince = old.unmergedSince
		}
	}
	m.view.Store(v)
	switch log := m.registry.engine.Logger(); {
	case now == before:
	case now.mergedInto != "":
		log.ErrorContext(ctx, "consumer has stopped, and its messages stay with the broker", "consumer", m.Name, "error", m.mergedError(now.mergedInto))
		m.end()
	case now.receiving:
		log.WarnContext(ctx, "consumer waits for a merge into it; if the merge was interrupted, run it again", "consumer", m.Name)
	case now.paused:
		log.WarnContext(ctx, "consumer is paused until oncemill consumers resume", "consumer", m.Name)
	case before.stopped():
		log.InfoContext(ctx, "consumer has resumed", "consumer", m.Name)
	}
}

func (m *Member) end() {
	if m.End != nil {
		m.End()
	}
}

// Stopped reports whether the handler must start no message now, as when it is paused.
func (m *Member) Stopped() bool {
	v := m.view.Load()
	return v == nil || v.stopped()
}

// UnmergedSince returns a time after which no merge has brought the consumer waiting rows.
// What was read of the waiting table before then may be out of date. The member must have joined.
func (m *Member) UnmergedSince() time.Time { return m.view.Load().unmergedSince }

// EnterNow is [Member.Enter] for the usual case, in which there is nothing to wait for or
// to ask the database. Otherwise it returns nil.
func (m *Member) EnterNow() engine.Fence {
	if v := m.view.Load(); v != nil && v.standing == (standing{}) && since(v.asked) <= Trust/2 {
		return v
	}
	return nil
}

func (m *Member) wait(ctx context.Context) (*view, error) {
	if err := m.Join(ctx); err != nil {
		return nil, err
	}
	for {
		v := m.view.Load()
		if since(v.asked) > Trust/2 {
			// If this fails the old view will do, because [view.Check] has the last word.
			_ = m.registry.Refresh(ctx)
			v = m.view.Load()
		}
		if !v.stopped() {
			return v, nil
		}
		if !backoff.Sleep(ctx, Trust/10) {
			return nil, backoff.Unavailable(fmt.Errorf("the consumer %q is paused, or in a merge: %w", m.Name, ctx.Err()))
		}
	}
}

// Enter comes before each try at key. It joins if need be, and waits while the consumer is
// stopped. The try must pass the fence after it has claimed the key or taken its lease, and
// before it runs the handler. Every error wraps [oncemill.ErrUnavailable].
func (m *Member) Enter(ctx context.Context, key oncemill.Key) (engine.Fence, error) {
	v, err := m.wait(ctx)
	if err == nil && v.adoptFrom != "" {
		err = backoff.Unavailable(m.registry.adopt(ctx, v.adoptFrom, key))
	}
	if err != nil {
		return nil, err
	}
	return v, nil
}

// ErrFenced is for a try that began before its consumer was paused or merged, or too long
// ago to tell. It is no failure of the message or of the database: enter again.
var ErrFenced = fmt.Errorf("%w: the consumer may have been paused or merged since the try began", oncemill.ErrUnavailable)

// Check makes a view an [engine.Fence] for the tries that entered under it. If it returns
// nil, then any merge that those tries did not know of will find their claims.
func (v *view) Check(ctx context.Context, tx dbconn.Querier, began time.Time) error {
	now, err := v.member.standingNow(ctx, tx, began)
	if err == nil && (now.stopped() || (now.adoptFrom != "" && now.adoptFrom != v.adoptFrom)) {
		return ErrFenced
	}
	return err
}

// standingNow returns a standing that was true less than Trust ago. tx may be nil.
func (m *Member) standingNow(ctx context.Context, tx dbconn.Querier, began time.Time) (standing, error) {
	if v := m.view.Load(); v != nil && since(v.asked) < Trust {
		return v.standing, nil
	}
	// The pool may have no other connection, so this reads in the transaction. Its snapshot
	// may be as old as the transaction itself.
	if since(began) >= Trust {
		return standing{}, ErrFenced
	}
	rows, err := m.registry.table.NamedOrInMerge(ctx, tx, m.Name)
	return standingOf(m.Name, rows), backoff.Unavailable(err)
}

// CheckStored is called between storing a waiting row or a letter, and the ack. It fails if a
// merge may have passed before the row was stored, so that the broker keeps the message.
func (m *Member) CheckStored(ctx context.Context) error {
	now, err := m.standingNow(ctx, nil, time.Now())
	if err == nil && now.mergedInto != "" {
		return ErrFenced
	}
	return err
}

// NoteApplied notes that a message was applied. A later heartbeat stores that.
func (m *Member) NoteApplied() {
	if !m.applied.Load() { // a plain read leaves the cache line shared
		m.applied.Store(true)
	}
}

// SetSlowed notes whether the handler's breaker is open.
func (m *Member) SetSlowed(slowed bool) { m.slowed.Store(slowed) }

// Close ends the consumer's time as alive. Any other process that runs it sees that in
// its next refresh, and marks it alive again. Close may be called more than once.
func (m *Member) Close(ctx context.Context) {
	r := m.registry
	m.joining.Lock()
	defer m.joining.Unlock()
	if m.closed {
		return
	}
	if m.closed = true; m.view.Load() == nil {
		return
	}
	r.beating.Lock() // so that no heartbeat is still on its way
	r.mu.Lock()
	delete(r.members, m)
	r.mu.Unlock()
	r.beating.Unlock()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statementLimit)
	defer cancel()
	var err error
	if m.applied.Load() {
		err = r.table.MarkApplied(ctx, []string{m.Name})
	}
	if !m.Closes || running.remove(r.engine, m.Name) == 0 {
		err = errors.Join(err, r.table.LimitAlive(ctx, m.Name, 0))
	}
	if err != nil {
		r.engine.Logger().DebugContext(ctx, "consumer will count as alive for a little longer", "consumer", m.Name, "error", err)
	}
}
