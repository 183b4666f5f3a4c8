package sql

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/oncemill/oncemill/internal/driver"
	"github.com/oncemill/oncemill/internal/window"
)

// stepInterval paces offset commits, and the wait for slots.
const stepInterval = 100 * time.Millisecond

// member is one subscription's place in its group. It keeps its lease, commits
// offsets, and runs a session over its share of the slots. When the share
// changes it drains the session, commits, and only then lets the slots go.
type member struct {
	id    string
	group group
	win   *window.Window
	log   *slog.Logger

	session *session
	// renewed is when the last heartbeat that succeeded was sent.
	renewed time.Time
	// settled is set while the member has exactly its share.
	settled bool
}

func (c *conn) Subscribe(ctx context.Context, topic, name string, win *window.Window) (func() error, error) {
	m := &member{id: rand.Text(), group: c.group(topic, name), win: win, log: c.cfg.Logger.With("topic", topic, "group", name)}
	call, cancel := context.WithTimeout(ctx, c.cfg.PublishTimeout)
	defer cancel()
	if err := c.prepare(call, m.group); err != nil {
		return nil, driver.Unavailable(err)
	}

	// The lease must outlast ctx, for as long as handlers are finishing.
	life, abort := context.WithCancel(context.Background())
	stopping, done := make(chan struct{}), make(chan error, 1)
	go func() { done <- m.run(life, ctx, stopping) }()
	return func() error {
		defer abort()
		defer time.AfterFunc(c.cfg.CloseTimeout, abort).Stop()
		close(stopping)
		return <-done
	}, nil
}

// prepare makes sure that the topic and the group exist. It looks first, so a
// subscriber to a declared group needs no right to create tables.
func (c *conn) prepare(ctx context.Context, g group) error {
	missing := "topic"
	_, err := (&reader{conn: c, table: c.table(g.topic)}).newest(ctx)
	if err == nil {
		missing = "group"
		var slots map[int]slotState
		if slots, err = g.slots(ctx); err == nil && len(slots) == slotCount {
			return nil
		}
	}
	if err != nil && c.dialect.classify(err) != kindNoTable {
		return err
	}
	if !c.cfg.AutoCreate {
		return notDeclared(missing)
	}
	return c.Declare(ctx, g.topic, []string{g.name})
}

// run steps until stopping is closed. Statements end with life, and sessions with subscription.
func (m *member) run(life, subscription context.Context, stopping <-chan struct{}) error {
	lease := m.group.conn.cfg.lease
	trouble := troubleLog{log: m.log, message: "cannot update the consumer group; trying again"}
	for {
		ctx, cancel := context.WithTimeout(life, lease/2)
		err := m.step(ctx, subscription)
		cancel()
		trouble.report(err)
		wait := stepInterval
		if err != nil {
			wait = min(retryDelay, lease/4)
		}
		if m.session != nil && time.Since(m.renewed) > lease {
			// Another member may have the slots by now.
			m.session.cancel()
		}
		select {
		case <-time.After(wait):
		case <-stopping:
			return m.leave(life)
		}
	}
}

func (m *member) step(ctx, subscription context.Context) error {
	if err := m.save(ctx); err != nil {
		return err
	}
	due := time.Since(m.renewed) >= min(time.Second, m.group.conn.cfg.lease/5)
	if due {
		sent := time.Now()
		if err := m.group.heartbeat(ctx, m.id); err != nil {
			return err
		}
		m.renewed = sent
	}
	if subscription.Err() != nil || (m.settled && !due) {
		return nil
	}
	return m.rebalance(ctx, subscription)
}

// save commits the session's progress, and forgets a session that has ended.
func (m *member) save(ctx context.Context) error {
	s := m.session
	if s == nil {
		return nil
	}
	ended := s.ended() // first, so that no ack comes after the offset is read
	if ended && s.tableReset {
		if err := m.group.rewind(ctx, m.id, s.slots); err != nil {
			return err
		}
	} else if next, _ := s.offsets.Next(); next-1 > s.committed {
		if err := m.group.commit(ctx, m.id, s.slots, next-1); err != nil {
			return err
		}
		s.committed = next - 1
	}
	if ended {
		m.session, m.settled = nil, false
	}
	return nil
}

func (m *member) rebalance(ctx, subscription context.Context) error {
	m.settled = false
	// Slots first: a holder that joined between the two reads must not look dead.
	states, err := m.group.slots(ctx)
	if err != nil {
		return err
	}
	if len(states) < slotCount {
		if m.session != nil {
			m.session.cancel()
		}
		return m.group.conn.prepare(ctx, m.group)
	}
	members, err := m.group.members(ctx)
	if err != nil {
		return err
	}
	want, have := share(members, m.id), heldBy(states, m.id)

	if m.session != nil {
		m.settled = slices.Equal(want, m.session.slots) && slices.Equal(want, have)
		if !m.settled {
			m.session.cancel()
		}
		return nil
	}
	if !slices.Equal(want, have) {
		if moved, err := m.trade(ctx, states, members, want); err != nil || !moved {
			return err
		}
		if states, err = m.group.slots(ctx); err != nil {
			return err
		}
	}
	if m.settled = slices.Equal(want, heldBy(states, m.id)); m.settled && len(want) > 0 {
		m.session = startSession(subscription, m, want, states)
	}
	return nil
}

// trade gives up the slots outside want, and takes those in it that no live member holds.
func (m *member) trade(ctx context.Context, states map[int]slotState, members []string, want []int) (moved bool, err error) {
	type move struct{ from, to string }
	moves := map[move][]int{}
	for slot := range slotCount {
		switch holder, wanted := states[slot].member, slices.Contains(want, slot); {
		case holder == m.id && !wanted:
			moves[move{m.id, ""}] = append(moves[move{m.id, ""}], slot)
		case wanted && !slices.Contains(members, holder):
			moves[move{holder, m.id}] = append(moves[move{holder, m.id}], slot)
		}
	}
	for mv, slots := range moves {
		if err := m.group.transfer(ctx, slots, mv.from, mv.to); err != nil {
			return false, err
		}
	}
	return len(moves) > 0, nil
}

func heldBy(states map[int]slotState, member string) []int {
	var slots []int
	for slot := range slotCount {
		if states[slot].member == member {
			slots = append(slots, slot)
		}
	}
	return slots
}

// leave frees the member's slots, since a holder that is no member counts as nobody.
func (m *member) leave(ctx context.Context) error {
	if m.session != nil {
		m.session.cancel()
		<-m.session.done
	}
	return errors.Join(m.save(ctx), m.group.leave(ctx, m.id))
}
