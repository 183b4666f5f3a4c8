package sql

import (
	"context"
	stdsql "database/sql"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// idleMember is a member that has exactly its share, and nothing to commit.
type idleMember struct {
	id    string
	group group
	// acked has the stored offset of each of its slots.
	acked map[int]int64
	// renewed is when the last renewal that succeeded was sent.
	renewed atomic.Pointer[time.Time]
}

// rest leaves the lease to the connection's shared poll. It returns when the session
// has moved or ended, the group may have changed, or stopping is closed.
func (m *member) rest(stopping <-chan struct{}) {
	idle := &idleMember{id: m.id, group: m.group}
	var moved, ended <-chan struct{}
	if s := m.session; s != nil {
		idle.acked, moved, ended = s.stored(), s.moved, s.done
	}
	woken, leave := m.group.conn.idle.members.join(idle)
	defer leave()
	select {
	case <-woken:
		m.settled = false
	case <-moved:
	case <-ended:
	case <-stopping:
	}
	if renewed := idle.renewed.Load(); renewed != nil {
		m.renewed = *renewed
	}
}

// renewIdleMembers does a heartbeat for all of members, and wakes those that must rebalance.
func (c *conn) renewIdleMembers(ctx context.Context, members []*idleMember) ([]bool, error) {
	sent := time.Now()
	if err := c.extendLeases(ctx, members); err != nil {
		return nil, err
	}
	slots, err := c.slotsOfGroups(ctx, members)
	if err != nil {
		return nil, err
	}
	live, err := c.membersOfGroups(ctx, members)
	if err != nil {
		return nil, err
	}
	wake := make([]bool, len(members))
	for i, m := range members {
		// A member that is listed had a row to renew.
		if slices.Contains(live[m.group], m.id) && isSettled(m.id, m.acked, slots[m.group], live[m.group]) {
			m.renewed.Store(&sent)
		} else {
			wake[i] = true
		}
	}
	return wake, nil
}

// extendLeases inserts no row, so it cannot bring back a member that has left meanwhile.
func (c *conn) extendLeases(ctx context.Context, members []*idleMember) error {
	d := c.dialect
	var keys []any
	for _, m := range members {
		keys = append(keys, m.group.key(m.id)...)
	}
	where := anyOf(`topic = ? AND group_name = ? AND member_id = ?`, len(members))
	// An UPDATE that waited for one member's row would hold the rows of the others. On
	// MySQL it would go on doing so after its timeout, and keep them from their own heartbeats.
	// So the statement never waits. A check before it would leave a moment for a lock to come.
	_, err := c.db.ExecContext(ctx, d.bind(fmt.Sprintf(d.statements().extendLeases, where)), append(keys, c.cfg.lease.Microseconds())...)
	return err
}

// slotsOfGroups leaves out the marks. Slots that are alike come as one row, with a bit for each.
func (c *conn) slotsOfGroups(ctx context.Context, members []*idleMember) (map[group]map[int]slotState, error) {
	rows, err := c.queryGroups(ctx, members,
		`SELECT topic, group_name, member_id, offset_acked, SUM(1 << slot) FROM oncemill_group_slot WHERE `,
		` GROUP BY topic, group_name, member_id, offset_acked`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	slots := map[group]map[int]slotState{}
	for rows.Next() {
		g := group{conn: c}
		var state slotState
		var bits int
		if err := rows.Scan(&g.topic, &g.name, &state.member, &state.acked, &bits); err != nil {
			return nil, err
		}
		if slots[g] == nil {
			slots[g] = make(map[int]slotState, slotCount)
		}
		for slot := range slotCount {
			if bits&(1<<slot) != 0 {
				slots[g][slot] = state
			}
		}
	}
	return slots, rows.Err()
}

// membersOfGroups returns those whose lease runs.
func (c *conn) membersOfGroups(ctx context.Context, members []*idleMember) (map[group][]string, error) {
	rows, err := c.queryGroups(ctx, members,
		`SELECT topic, group_name, member_id FROM oncemill_group_member WHERE `, ` AND expires_at > `+c.dialect.statements().now)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	live := map[group][]string{}
	for rows.Next() {
		g := group{conn: c}
		var id string
		if err := rows.Scan(&g.topic, &g.name, &id); err != nil {
			return nil, err
		}
		live[g] = append(live[g], id)
	}
	return live, rows.Err()
}

// queryGroups puts a condition for the members' groups between head and tail.
func (c *conn) queryGroups(ctx context.Context, members []*idleMember, head, tail string) (*stdsql.Rows, error) {
	var keys []any
	for _, m := range members {
		keys = append(keys, m.group.key()...)
	}
	return c.db.QueryContext(ctx, c.dialect.bind(head+anyOf(`topic = ? AND group_name = ?`, len(members))+tail), keys...)
}

// anyOf joins n copies of a condition with OR.
func anyOf(condition string, n int) string {
	return "(" + strings.Repeat(condition+" OR ", n-1) + condition + ")"
}
