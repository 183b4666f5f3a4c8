package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/oncemill/oncemill"
)

// ErrStaleVersion means that a row has changed since the version that an update
// was based on: by an earlier copy of the same update, or by another.
var ErrStaleVersion = errors.New("oncemill: stale version")

// VersionsConfig describes a version column in one of your tables. Names are
// quoted, so on PostgreSQL their case matters.
type VersionsConfig struct {
	// Table is "name" or "schema.name".
	Table string
	// IDColumn is a unique column. The default is "id".
	IDColumn string
	// VersionColumn is an integer that is never NULL. The default is "version".
	VersionColumn string
}

// Versions updates rows under optimistic locking. It is safe for concurrent use.
type Versions struct{ table userTable }

// Versions checks cfg, and that its table has those columns and can roll back.
func (s *Store) Versions(ctx context.Context, cfg VersionsConfig) (*Versions, error) {
	table, err := s.openTable(ctx, cfg.Table, cmp.Or(cfg.IDColumn, "id"), "VersionColumn", cmp.Or(cfg.VersionColumn, "version"))
	if err != nil {
		return nil, fmt.Errorf("store: VersionsConfig: %w", err)
	}
	return &Versions{table}, nil
}

// Update sets columns of the row with that id and adds one to its version, if
// that is still version. It works through the transaction in ctx. id must be of
// the column's own type.
//
// The error wraps [ErrStaleVersion] if the row's version is higher, [ErrTooEarly]
// if it is lower, and [ErrNoRow] if there is no such row.
func (v *Versions) Update(ctx context.Context, id any, version int64, set map[string]any) error {
	t := v.table
	tx, err := t.engine.TxFrom(ctx)
	if err != nil {
		return err
	}
	if version == math.MaxInt64 {
		return oncemill.Permanent(fmt.Errorf("store: no version follows %d", version))
	}
	assignments, values := t.column+" = ?", []any{version + 1}
	for _, name := range slices.Sorted(maps.Keys(set)) {
		column, err := t.quote("the column", name)
		if err == nil && (strings.EqualFold(column, t.column) || strings.EqualFold(column, t.id)) {
			err = fmt.Errorf("the column %.80q is the id or the version, and cannot be set", name)
		}
		if err != nil {
			return oncemill.Permanent(fmt.Errorf("store: %w", err))
		}
		assignments, values = assignments+", "+column+" = ?", append(values, set[name])
	}
	var current int64
	switch err := t.lock(ctx, tx, id, &current); {
	case err != nil:
		return err
	case current > version:
		return fmt.Errorf("%w: %s is at version %d, past %d", ErrStaleVersion, t.row(id), current, version)
	case current < version:
		return fmt.Errorf("%w: %s is at version %d, not yet %d", ErrTooEarly, t.row(id), current, version)
	}
	return t.update(ctx, tx, id, version, assignments, values...)
}
