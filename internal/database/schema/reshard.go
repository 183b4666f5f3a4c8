package schema

import (
	"context"
	"fmt"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Reshard moves the records from one table to the shards of l. Each step can
// be repeated, so running it again finishes a move that was cut short. copyFrom
// copies the records of a table to the shards.
//
// The old table is renamed first. That waits for open claims and makes later
// ones fail, so a process that still runs cannot add a key behind the copy.
func Reshard(ctx context.Context, pool dbconn.Pool, d dialect.Dialect, l Layout, copyFrom func(ctx context.Context, table string) error) error {
	m := move{dialect: d, to: l, old: l.Prefix + "idempotent_record", aside: l.Prefix + "idempotent_record_moving"}
	if err := Locked(ctx, pool, d, func(tx dbconn.Querier) error { return m.begin(ctx, tx) }); err != nil || !m.needed {
		return err
	}
	if err := copyFrom(ctx, m.aside); err != nil {
		return err
	}
	return Locked(ctx, pool, d, func(tx dbconn.Querier) error { return m.end(ctx, tx) })
}

type move struct {
	dialect    dialect.Dialect
	to         Layout
	old, aside string
	needed     bool
}

func (m *move) begin(ctx context.Context, tx dbconn.Querier) error {
	shards := len(m.to.Records)
	meta, err := ReadMeta(ctx, tx, m.dialect, m.to)
	switch {
	case err != nil:
		return err
	case meta.Version != Version:
		return fmt.Errorf("the schema is version %d, and this build needs %d", meta.Version, Version)
	case meta.ReshardTo != 0 && meta.ReshardTo != shards:
		return fmt.Errorf("the move to %d shards must be finished first", meta.ReshardTo)
	case meta.Shards == shards:
		return m.tidy(ctx, tx)
	case meta.Shards != 1:
		return fmt.Errorf("the database has %d shards, and records can be moved only out of a single table", meta.Shards)
	}
	var statements []string
	if meta.ReshardTo == 0 {
		statements = append(statements, fmt.Sprintf("INSERT INTO %s (name, value) VALUES ('reshard_to', %d)", m.to.Meta(), shards))
	}
	aside, err := m.dialect.Describe(ctx, tx, m.aside)
	if err != nil {
		return err
	}
	if len(aside.Columns) == 0 {
		statements = append(statements, "ALTER TABLE "+m.old+" RENAME TO "+m.aside)
	}
	const _ = uint(2 - Version) // a later version must bring its changes to the new shards
	create, err := Render(m.dialect, m.to, "migrations/001_records.sql")
	if err != nil {
		return err
	}
	m.needed = true
	return Run(ctx, tx, append(statements, create...))
}

func (m *move) end(ctx context.Context, tx dbconn.Querier) error {
	// missing is the old table's count less those of the shards.
	query := "SELECT (SELECT count(*) FROM " + m.aside + ")"
	for _, table := range m.to.Records {
		query += " - (SELECT count(*) FROM " + table.Name + ")"
	}
	var missing int64
	if err := dbconn.QueryRow(ctx, tx, query, nil, &missing); err != nil {
		return err
	}
	if missing > 0 {
		return fmt.Errorf("the shards lack %d of the records in %s, which is kept", missing, m.aside)
	}
	if _, err := tx.Exec(ctx, fmt.Sprintf("UPDATE %s SET value = %d WHERE name = 'shards'", m.to.Meta(), len(m.to.Records))); err != nil {
		return err
	}
	return m.tidy(ctx, tx)
}

func (m *move) tidy(ctx context.Context, tx dbconn.Querier) error {
	return Run(ctx, tx, []string{"DELETE FROM " + m.to.Meta() + " WHERE name = 'reshard_to'", "DROP TABLE IF EXISTS " + m.aside})
}
