package sql

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

// maxCounted is the longest range of offsets whose rows are counted. A longer one is taken to have no holes.
const maxCounted = 10_000

func (c *conn) Backlog(ctx context.Context, topic string) ([]driver.Backlog, error) {
	var groups []driver.Backlog
	// A topic that does not exist has no table, and most topics have no table of stock subscribers.
	for _, list := range []func(context.Context, string) ([]driver.Backlog, error){c.ownBacklog, c.stockBacklog} {
		found, err := list(ctx, topic)
		switch kind := c.dialect.classify(err); {
		case err == nil:
			groups = append(groups, found...)
		case kind == kindDenied:
			return nil, fmt.Errorf("%w: this user needs SELECT: %w", errors.ErrUnsupported, err)
		case kind != kindNoTable:
			return nil, err
		}
	}
	return groups, nil
}

func (c *conn) ownBacklog(ctx context.Context, topic string) ([]driver.Backlog, error) {
	groups, err := c.queryBacklog(ctx, `
		SELECT DISTINCT group_name, 0, EXISTS (SELECT 1 FROM oncemill_group_member m
			WHERE m.topic = s.topic AND m.group_name = s.group_name AND m.expires_at > `+c.dialect.statements().now+`)
		FROM oncemill_group_slot s WHERE topic = ?`, []byte(topic))
	for i := 0; i < len(groups) && err == nil; i++ {
		groups[i].Messages, err = c.group(topic, groups[i].Group).backlog(ctx)
	}
	return groups, err
}

// stockBacklog returns the groups that read with watermill-sql's own subscriber, under its default table names.
func (c *conn) stockBacklog(ctx context.Context, topic string) ([]driver.Backlog, error) {
	d, table := c.dialect, c.table(topic)
	if table != "watermill_"+topic {
		return nil, nil
	}
	groups, err := c.queryBacklog(ctx, fmt.Sprintf(`SELECT g.consumer_group, (SELECT COUNT(*) FROM %s m WHERE %s), FALSE FROM %s g`,
		d.quote(table), d.statements().stockUnacked, d.quote("watermill_offsets_"+topic)))
	if d.classify(err) == kindDenied {
		return nil, nil // MySQL refuses a table that was not granted, whether or not it exists.
	}
	return groups, err
}

func (c *conn) queryBacklog(ctx context.Context, query string, args ...any) ([]driver.Backlog, error) {
	rows, err := c.db.QueryContext(ctx, c.dialect.bind(query), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var groups []driver.Backlog
	for rows.Next() {
		g := driver.Backlog{Exact: true}
		if err := rows.Scan(&g.Group, &g.Messages, &g.Running); err != nil {
			return nil, err
		}
		groups = append(groups, g)
	}
	return groups, rows.Err()
}

// backlog counts the rows after the slot that is furthest behind. A member moves its
// slots past the other slots' rows too, so all of them reach the table's end.
func (g group) backlog(ctx context.Context) (int64, error) {
	c, table := g.conn, g.table()
	acked, err := g.ackedByAll(ctx)
	if err != nil {
		return 0, err
	}
	newest, err := c.newest(ctx, table)
	if err != nil || newest-acked > maxCounted {
		return newest - acked, err
	}
	var count int64
	d := c.dialect
	err = c.db.QueryRowContext(ctx, d.bind(fmt.Sprintf(`SELECT COUNT(*) FROM %s WHERE %s > ?`, d.quote(table), d.quote("offset"))), acked).Scan(&count)
	return count, err
}

// ackedByAll is 0 if a member would read the table again from its start. See [mark].
func (g group) ackedByAll(ctx context.Context) (int64, error) {
	slots, err := g.slots(ctx)
	if err != nil || len(slots) < slotCount {
		return 0, err
	}
	acked, marks := int64(math.MaxInt64), map[mark]bool{}
	for _, slot := range slots {
		acked, marks[slot.mark] = min(acked, slot.acked), true
	}
	for m := range marks {
		if _, err := g.conn.checkMark(ctx, g.table(), m); errors.Is(err, errOffsetsReused) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
	}
	return acked, nil
}
