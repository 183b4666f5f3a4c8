package schema

import (
	"context"

	"github.com/oncemill/oncemill/internal/dbconn"
	"github.com/oncemill/oncemill/internal/dialect"
)

// Meta is the content of the meta table. It is zero before the first migration.
type Meta struct {
	Version int
	// OpenTo is the oldest version whose builds may still use the schema, or 0 for
	// none but its own. A migration that only adds sets it, for rolling upgrades.
	OpenTo int
	Shards int
	// StoreID is random, and tells this store from others that share a cache.
	StoreID int64
	// ReshardTo is the number of shards that an unfinished move is heading for, or 0.
	ReshardTo int
}

// ReadMeta reads the meta table, if there is one.
func ReadMeta(ctx context.Context, q dbconn.Querier, d dialect.Dialect, l Layout) (Meta, error) {
	table, err := d.Describe(ctx, q, l.Meta())
	if err != nil || len(table.Columns) == 0 {
		return Meta{}, err
	}
	values := map[string]int64{}
	err = q.Query(ctx, func(scan dbconn.Scan) error {
		var name string
		var value int64
		err := scan(&name, &value)
		values[name] = value
		return err
	}, "SELECT name, value FROM "+l.Meta())
	return Meta{
		Version: int(values["version"]), OpenTo: int(values["open_to"]), Shards: int(values["shards"]),
		StoreID: values["store_id"], ReshardTo: int(values["reshard_to"]),
	}, err
}
