package consumers

// This file decides whether a handler may run under its name. The first row that fits decides:
//
//	what the table shows                                          the handler
//	the name has been merged into another                         is refused
//	the name belongs to another service                           is refused
//	the name has a history, and this handler has since run
//	  under another name, which has one too                       is refused until they are merged
//	the name has a row or a history                               starts
//	the name is declared new                                      starts, and the missing ones are marked as dropped
//	an earlier consumer of this service and topic is missing      is refused as a probable rename
//	anything else                                                 starts
//
// A history is a record, a lease, a waiting row or a letter. The first release kept no
// registry, so its consumers have a history and no row.

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/tables"
)

// ErrRefused is in the error of a handler that may not run under its name.
var ErrRefused = errors.New("the handler is not started")

// ErrClosed is for a member that was closed before it had joined.
var ErrClosed = fmt.Errorf("%w: the handler has stopped", oncemill.ErrUnavailable)

// refusalLasts keeps the messages in flight from each asking the database.
const refusalLasts = 200 * time.Millisecond

// Join enters the handler in the registry, unless it has been. A refusal is not final: the
// missing consumer may yet start, or a person may merge the two, so a later call asks again.
// Every error wraps [oncemill.ErrUnavailable].
func (m *Member) Join(ctx context.Context) error {
	if m.view.Load() != nil {
		return nil
	}
	m.joining.Lock()
	defer m.joining.Unlock()
	switch {
	case m.view.Load() != nil:
		return nil
	case m.closed:
		return ErrClosed
	case m.refusal != nil && time.Since(m.refusedAt) < refusalLasts:
		return m.refusal
	}
	err := m.join(ctx)
	if errors.Is(err, ErrRefused) {
		// The missing consumer is often just slower to subscribe, which is no cause for alarm.
		if m.refusal == nil {
			m.firstRefusedAt = time.Now()
		}
		if !m.logged && (!IsProbableRename(err) || time.Since(m.firstRefusedAt) > Trust) {
			m.logged = true
			m.registry.engine.Logger().ErrorContext(ctx, "handler is refused, and its messages stay with the broker", "consumer", m.Name, "error", err)
		}
		m.refusal, m.refusedAt = refusal{err}, time.Now()
		return m.refusal
	} else if err != nil {
		return backoff.Unavailable(fmt.Errorf("register the consumer: %w", err))
	}
	return nil
}

// refusal is unavailable like an outage, so that no message is parked for it, but does not read like one.
type refusal struct{ error }

func (r refusal) Unwrap() []error { return []error{r.error, oncemill.ErrUnavailable} }

// JoinAtStart is [Member.Join] for a handler that will not ask again. Before it gives up on a
// probable rename, it allows the missing consumer time to show that it is running.
func (m *Member) JoinAtStart(ctx context.Context) error {
	for deadline := time.Now().Add(Trust); ; {
		err := m.Join(ctx)
		if !IsProbableRename(err) || time.Now().After(deadline) || !backoff.Sleep(ctx, refusalLasts) {
			return err
		}
	}
}

func (m *Member) row() tables.Consumer {
	const maxBytes = 1024
	clip := func(s string) string { return s[:min(len(s), maxBytes)] }
	return tables.Consumer{
		Name: m.Name, Handler: clip(m.HandlerName), Topic: clip(m.Topic), Group: clip(m.Group),
		Service: m.registry.cfg.Service, Intake: m.Intake, Build: m.registry.build(),
		Keying: m.keying(), MarksLast: m.registry.cfg.MarksLast,
	}
}

func (m *Member) join(ctx context.Context) error {
	r, me := m.registry, m.row()
	// The row is written only if its service is still the one that was judged, and is then read
	// back. So of two services that start together, the second is judged against the first.
	for {
		own, exists, err := m.judge(ctx, me)
		if err == nil {
			me.BeganAt, err = m.beganAt(ctx, own, me)
		}
		if err == nil && !exists {
			own, err = me, r.table.Add(ctx, me)
		}
		if err == nil {
			err = r.table.Start(ctx, me, own.Service, aliveFor)
		}
		if err != nil {
			return err
		}
		asked := time.Now()
		rows, err := r.table.NamedOrInMerge(ctx, nil, m.Name)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(rows, func(c tables.Consumer) bool { return c.Name == me.Name && c.Service == me.Service }) {
			continue
		}
		if m.Closes {
			running.add(r.engine, m.Name)
		}
		m.see(ctx, standingOf(m.Name, rows), asked)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.members[m] = struct{}{}
		return nil
	}
}

// judge follows the table at the top of this file. It returns the name's row, if it has one.
func (m *Member) judge(ctx context.Context, me tables.Consumer) (own tables.Consumer, exists bool, err error) {
	rows, err := m.registry.table.NamedOrInTopic(ctx, me.Name, me.Topic)
	if err != nil {
		return own, false, err
	}
	var earlier []tables.Consumer
	for _, row := range rows {
		if row.Name == me.Name {
			own, exists = row, true
		} else if row.Service == me.Service && row.MergedInto == "" && me.Handler != "" && !m.inThisProcess(row) {
			earlier = append(earlier, row)
		}
	}
	switch {
	case own.MergedInto != "":
		err = m.mergedError(own.MergedInto)
		m.end()
	case exists && !mayTakeOver(own, me):
		err = m.sharedError(own)
	case len(earlier) > 0:
		err = m.judgeRename(ctx, me, own, earlier)
	}
	return own, exists, err
}

// mayTakeOver reports whether a handler's service may run under the name of a row.
//
// One program has different service names under "go run .", "go run main.go" and "go test".
// Where either name is of the last two kinds, the groups decide, or else whether the other is running.
func mayTakeOver(row, me tables.Consumer) bool {
	either := func(is func(service string) bool) bool { return is(row.Service) || is(me.Service) }
	bothGroups := row.Group != "" && me.Group != ""
	switch {
	case row.Service == me.Service || row.Service == "": // a merge makes rows that have no service yet
		return true
	case either(isTest): // tests often make a group up
		return !row.Alive() || (bothGroups && row.Group == me.Group)
	case either(isFromFiles) && bothGroups:
		return row.Group == me.Group
	}
	return either(isFromFiles) && !row.Alive()
}

// inThisProcess reports whether another consumer of the topic is known to run beside this one.
func (m *Member) inThisProcess(other tables.Consumer) bool {
	r := m.registry
	if running.has(r.engine, other.Name) || slices.ContainsFunc(r.joined(), func(o *Member) bool { return o.Name == other.Name }) {
		return true
	}
	if m.RouterConsumers != nil {
		// A handler that another guard has pinned is listed under its own name.
		names := m.RouterConsumers()
		if slices.Contains(names, other.Name) || (other.Handler != m.HandlerName && other.Handler != m.Name && slices.Contains(names, other.Handler)) {
			return true
		}
	}
	if m.Groups == nil || other.Group == "" {
		return false
	}
	// This handler's own subscription is no sign of the other, even if it has the other's group.
	groups := slices.Clone(m.Groups())
	if i := slices.Index(groups, m.Group); i >= 0 {
		groups = slices.Delete(groups, i, i+1)
	}
	return slices.Contains(groups, other.Group)
}

// judgeRename takes the service's other consumers of the topic that are not known to be in
// this process. own is zero if the name has no row.
func (m *Member) judgeRename(ctx context.Context, me, own tables.Consumer, earlier []tables.Consumer) error {
	known, err := m.hasHistory(ctx, own.Name != "", me.Name)
	if err != nil {
		return err
	}
	var missing []tables.Consumer
	for _, other := range earlier {
		suspect := m.mayBeRenameOf(me, other)
		if known {
			// If the handler was the last to run under this name, and has not left it, the other
			// row is that of a handler with the same name in another router.
			suspect = other.Handler == me.Handler && (own.Handler != me.Handler || own.DroppedIn != 0)
		}
		if !suspect {
			continue
		}
		if matters, err := m.hasHistory(ctx, other.Alive() || !other.AppliedAt.IsZero(), other.Name); err != nil {
			return err
		} else if matters {
			missing = append(missing, other)
		}
	}
	switch {
	case len(missing) == 0:
		return nil
	case known:
		return m.pinnedBackError(missing[0])
	case slices.Contains(m.registry.cfg.New, me.Name):
		return m.registry.table.MarkDropped(ctx, namesOf(missing), me.Build)
	}
	return m.refuseUnlessRoles(ctx, me, missing)
}

// hasHistory asks the database only if the caller has no evidence of its own.
func (m *Member) hasHistory(ctx context.Context, evident bool, name string) (bool, error) {
	if evident {
		return true, nil
	}
	return m.registry.engine.Tables().Holdings.Any(ctx, name, m.registry.cfg.Leased)
}

// mayBeRenameOf reports whether a new name could be that of another consumer, which is not in sight.
func (m *Member) mayBeRenameOf(me, other tables.Consumer) bool {
	switch {
	case other.DroppedIn != 0 && !sameBuild(other.DroppedIn, me.Build):
		// An earlier build has done without it. In the build that drops it, every new name is
		// asked, since declaring one of them says nothing of the others.
		return false
	case other.Handler == me.Handler || m.RouterConsumers != nil:
		return true
	}
	// Without the router's handlers or both groups, its absence cannot be told from a quiet spell.
	return me.Group != "" && other.Group != ""
}

// refuseUnlessRoles lets the handler start if each missing consumer is another role of this
// very executable: one that is running now in another process, with a group of its own.
func (m *Member) refuseUnlessRoles(ctx context.Context, me tables.Consumer, missing []tables.Consumer) error {
	var refused error
	for _, other := range missing {
		if other.Alive() && sameBuild(other.Build, me.Build) && (me.Group == "" || other.Group != me.Group) && other.Handler != me.Handler {
			// A process that was killed counts as alive for a while, so it takes a new heartbeat.
			// A consumer with no poller can give one only when it gets a message.
			first, seen := m.firstSeen[other.Name]
			if !other.TakesWaiting() || (seen && other.AliveAt.After(first)) {
				continue
			}
			if !seen {
				if err := m.registry.table.LimitAlive(ctx, other.Name, renewBelow-time.Second); err != nil {
					return err
				}
				m.firstSeen[other.Name] = other.AliveAt
			}
		}
		if refused == nil || (me.Group != "" && other.Group == me.Group) { // that is the likeliest old name
			refused = renameError{m.Handler, other}
		}
	}
	return refused
}

func namesOf(rows []tables.Consumer) []string {
	names := make([]string, len(rows))
	for i := range rows {
		names[i] = rows[i].Name
	}
	return names
}

// IsProbableRename reports whether a refusal is for a missing consumer, which may yet turn up.
func IsProbableRename(err error) bool {
	_, is := errors.AsType[renameError](err)
	return is
}

type renameError struct {
	handler Handler
	missing tables.Consumer
}

func (renameError) Unwrap() error { return ErrRefused }

func (e renameError) Error() string {
	h := e.handler
	return fmt.Sprintf("%v: the consumer %q is new, and this service's consumer %q of the topic %q is missing, so it may have been renamed, "+
		"and would apply old messages again. If it was, keep the old name with Consumers: map[string]string{%q: %[3]q} in the guard's Config. "+
		"If it is another handler, declare that with NewConsumers: []string{%[2]q}", ErrRefused, h.Name, e.missing.Name, h.Topic, h.HandlerName)
}

func (m *Member) pinnedBackError(other tables.Consumer) error {
	return fmt.Errorf("%w: the handler %q has run as the consumer %q, and as %q it would apply those messages again. "+
		"First run: oncemill consumers merge %[3]q %[4]q", ErrRefused, m.HandlerName, other.Name, m.Name)
}

func (m *Member) mergedError(into string) error {
	return fmt.Errorf("%w: the consumer %q has been merged into %q. Run the handler under that name, "+
		"with Consumers: map[string]string{%q: %[3]q} in the guard's Config", ErrRefused, m.Name, into, m.HandlerName)
}

func (m *Member) sharedError(row tables.Consumer) error {
	service := m.registry.cfg.Service
	return fmt.Errorf("%w: the consumer name %q belongs to the service %q, and this is %q, so each would skip the other's messages. "+
		"If they are two services, give this handler a name of its own, with Consumers: map[string]string{%q: %q} in the guard's Config. "+
		"If they are one, set Service: %[3]q there, or run: oncemill consumers assign %[2]q %[4]q",
		ErrRefused, m.Name, row.Service, service, m.HandlerName, path.Base(service)+"."+m.Name)
}
