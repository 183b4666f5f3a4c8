package sql

import (
	"context"
	"errors"
	"fmt"
)

// prepare makes sure that the topic and the group exist. It looks first, so a
// subscriber to a declared group needs no right to create tables.
func (c *conn) prepare(ctx context.Context, g group) error {
	missing := "topic"
	_, err := c.newest(ctx, g.table())
	if err == nil {
		missing = "group"
		var complete bool
		if complete, err = g.complete(ctx); complete {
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

// complete reports whether both group tables exist, and all the group's slots.
func (g group) complete(ctx context.Context) (bool, error) {
	if err := g.conn.upgrade(ctx); err != nil {
		return false, err
	}
	if _, _, err := g.listMembers(ctx); err != nil {
		return false, err
	}
	slots, err := g.slots(ctx)
	return err == nil && len(slots) == slotCount, err
}

// markColumn may be NULL, so members of the first release can share the table.
const (
	markColumn    = `last_read VARCHAR(255)`
	addMarkColumn = `ALTER TABLE oncemill_group_slot ADD COLUMN ` + markColumn
)

// upgrade adds the column that the first release's table lacks.
func (c *conn) upgrade(ctx context.Context) error {
	look := func() error {
		_, err := c.db.ExecContext(ctx, `SELECT last_read FROM oncemill_group_slot WHERE 1 = 0`)
		return err
	}
	if err := look(); c.dialect.classify(err) != kindNoColumn {
		return err
	}
	// If it fails, another process may have been quicker.
	if err := c.dialect.runBriefly(ctx, c.db, addMarkColumn); err != nil && look() != nil {
		return fmt.Errorf("the group table needs a new column, so have its owner run %s: %w", addMarkColumn, err)
	}
	return nil
}

// checkSubscriber refuses now what would otherwise stop a subscription later,
// perhaps not until a member dies or a publisher rolls back.
func (c *conn) checkSubscriber(ctx context.Context, table string) error {
	if err := c.dialect.checkTables(ctx, c.db, table); err != nil {
		return err
	}
	for _, right := range []struct{ name, statement string }{
		{"UPDATE on oncemill_group_slot", `UPDATE oncemill_group_slot SET offset_acked = 0, member_id = '', last_read = NULL WHERE topic = ''`},
		{"INSERT on oncemill_group_member", `INSERT INTO oncemill_group_member SELECT * FROM oncemill_group_member WHERE 1 = 0`},
		{"UPDATE on oncemill_group_member", `UPDATE oncemill_group_member SET expires_at = expires_at WHERE topic = ''`},
		{"DELETE on oncemill_group_member", `DELETE FROM oncemill_group_member WHERE topic = ''`},
	} {
		if _, err := c.db.ExecContext(ctx, right.statement); err != nil {
			return c.needs(right.name, err)
		}
	}
	if name, err := c.dialect.tryOwnRight(ctx, c.db, table); err != nil {
		return c.needs(name, err)
	}
	if err := c.mendCounter(ctx, table); !errors.Is(err, errWritersBusy) {
		return err
	}
	return nil
}

// needs names the right that a statement was refused for.
func (c *conn) needs(right string, err error) error {
	if c.dialect.classify(err) != kindDenied {
		return err
	}
	return fmt.Errorf("a subscriber needs %s, so GRANT that to this user: %w", right, err)
}

// mendCounter sets the table's counter right if it is below the table's rows.
func (c *conn) mendCounter(ctx context.Context, table string) error {
	mended, err := c.dialect.mendCounter(ctx, c.db, table)
	if mended {
		c.cfg.Logger.Warn("the table's sequence was behind its rows; it has been moved on, with the rows that were stored meanwhile", "table", table)
	}
	return err
}
