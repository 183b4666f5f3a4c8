package schema

import (
	"context"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Meta is the content of the meta table. It is zero before the first migration.
type Meta struct {
	// Version is the last migration that was applied. Each one after the first
	// adds a row of its own, such as "version_2".
	Version int
	// OpenTo is the oldest version whose builds may still use the schema. It is the
	// row "version", which every build reads, so a migration that only adds leaves
	// it alone, and old and new builds run side by side.
	OpenTo int
	Shards int
	// StoreID is random, and tells this store from others that share a cache.
	StoreID int64
	// ReshardTo is the number of shards that an unfinished move is heading for, or 0.
	ReshardTo int
}

// TooNew reports whether a later build has changed the schema in a way that this one cannot work with.
func (m Meta) TooNew() bool { return m.OpenTo > Version }

// ReadMeta reads the meta table, if there is one.
func ReadMeta(ctx context.Context, q dbconn.Querier, d dialect.Dialect, l Layout) (Meta, error) {
	table, err := d.Describe(ctx, q, l.Meta())
	if err != nil || len(table.Columns) == 0 {
		return Meta{}, err
	}
	values := map[string]int64{}
	var version int64
	err = q.Query(ctx, func(scan dbconn.Scan) error {
		var name string
		var value int64
		err := scan(&name, &value)
		values[name] = value
		if strings.HasPrefix(name, "version") {
			version = max(version, value)
		}
		return err
	}, "SELECT name, value FROM "+l.Meta())
	return Meta{
		Version: int(version), OpenTo: int(values["version"]), Shards: int(values["shards"]),
		StoreID: values["store_id"], ReshardTo: int(values["reshard_to"]),
	}, err
}
