package sql

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/oncemill/oncemill"
)

// A group splits its topic's keys into slots. Each slot has one member at a time
// and its own acked offset. The count and the hash are part of the stored format.
const slotCount = 16

func slotOf(r row) int {
	key := r.msg.Metadata.Get(oncemill.MetadataKey)
	if key == "" {
		return int(r.offset % slotCount)
	}
	hash := fnv.New32a()
	hash.Write([]byte(key))
	sum := hash.Sum32()
	// FNV's low bits depend on only the low bits of each byte.
	return int((sum ^ sum>>16) % slotCount)
}

// share returns the slots that fall to member. Every member works out the same
// split from the same list, so a group needs no leader.
func share(members []string, member string) []int {
	var slots []int
	rank := slices.Index(slices.Sorted(slices.Values(members)), member)
	for slot := rank; rank >= 0 && slot < slotCount; slot += len(members) {
		slots = append(slots, slot)
	}
	return slots
}

type slotState struct {
	// acked is the offset up to which every message of the slot is acked.
	acked  int64
	member string
}

// group runs the statements on one consumer group's rows. Each commits alone,
// so a member that stalls holds no lock.
type group struct {
	conn        *conn
	topic, name string
}

func (c *conn) group(topic, name string) group { return group{c, topic, name} }

func (g group) key(more ...any) []any { return append([]any{[]byte(g.topic), []byte(g.name)}, more...) }

func (g group) exec(ctx context.Context, query string, args []any) error {
	_, err := g.conn.db.ExecContext(ctx, g.conn.dialect.bind(query), args...)
	return err
}

func (g group) declare(ctx context.Context) error {
	var args []any
	for slot := range slotCount {
		args = append(args, g.key(slot)...)
	}
	rows := strings.Repeat(", (?, ?, ?)", slotCount)[2:]
	return g.exec(ctx, fmt.Sprintf(g.conn.dialect.statements().addSlots, rows), args)
}

// slots returns the group's slots, which are all there once it is declared.
func (g group) slots(ctx context.Context) (map[int]slotState, error) {
	rows, err := g.conn.db.QueryContext(ctx, g.conn.dialect.bind(
		`SELECT slot, offset_acked, member_id FROM oncemill_group_slot WHERE topic = ? AND group_name = ?`), g.key()...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	slots := map[int]slotState{}
	for rows.Next() {
		var slot int
		var state slotState
		if err := rows.Scan(&slot, &state.acked, &state.member); err != nil {
			return nil, err
		}
		slots[slot] = state
	}
	return slots, rows.Err()
}

func (g group) heartbeat(ctx context.Context, member string) error {
	return g.exec(ctx, g.conn.dialect.statements().heartbeat, g.key(member, g.conn.cfg.lease.Microseconds()))
}

// members returns those whose lease runs, and removes the rest.
func (g group) members(ctx context.Context) ([]string, error) {
	live, anyExpired, err := g.listMembers(ctx)
	if err == nil && anyExpired {
		err = g.exec(ctx, `DELETE FROM oncemill_group_member WHERE topic = ? AND group_name = ? AND expires_at <= `+
			g.conn.dialect.statements().now, g.key())
	}
	return live, err
}

func (g group) listMembers(ctx context.Context) (live []string, anyExpired bool, err error) {
	d := g.conn.dialect
	rows, err := g.conn.db.QueryContext(ctx, d.bind(`SELECT member_id, expires_at <= `+d.statements().now+
		` FROM oncemill_group_member WHERE topic = ? AND group_name = ?`), g.key()...)
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	for rows.Next() {
		var member string
		var expired bool
		if err := rows.Scan(&member, &expired); err != nil {
			return nil, false, err
		}
		if expired {
			anyExpired = true
		} else {
			live = append(live, member)
		}
	}
	return live, anyExpired, rows.Err()
}

func (g group) leave(ctx context.Context, member string) error {
	return g.exec(ctx, `DELETE FROM oncemill_group_member WHERE topic = ? AND group_name = ? AND member_id = ?`, g.key(member))
}

// update changes those of slots that holder still has. That fences off a member
// that was replaced while it was paused.
func (g group) update(ctx context.Context, holder string, slots []int, assignment string, value any) error {
	args := append([]any{value}, g.key(holder)...)
	for _, slot := range slots {
		args = append(args, slot)
	}
	return g.exec(ctx, `UPDATE oncemill_group_slot SET `+assignment+
		` WHERE topic = ? AND group_name = ? AND member_id = ? AND slot IN (`+strings.Repeat(", ?", len(slots))[2:]+`)`, args)
}

// transfer moves slots between members. The empty name is nobody.
func (g group) transfer(ctx context.Context, slots []int, from, to string) error {
	return g.update(ctx, from, slots, `member_id = ?`, to)
}

func (g group) commit(ctx context.Context, member string, slots []int, acked int64) error {
	return g.update(ctx, member, slots, `offset_acked = GREATEST(offset_acked, ?)`, acked)
}

func (g group) rewind(ctx context.Context, member string, slots []int) error {
	return g.update(ctx, member, slots, `offset_acked = ?`, 0)
}
