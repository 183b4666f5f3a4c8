package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/ops/display"
)

// schema reports whether there are tables of this version to look into.
func (r *Report) schema(ctx context.Context, db Database) (schema.Layout, bool) {
	layout, err := schema.NewLayout(db.Prefix, 1)
	var meta schema.Meta
	if err == nil {
		meta, err = db.Meta(ctx, layout)
	}
	if err == nil {
		layout, err = schema.NewLayout(db.Prefix, meta.Shards)
	}
	version := fmt.Sprintf("the schema is version %d, and this build needs %d", meta.Version, schema.Version)
	switch {
	case err != nil:
		r.unfinished("schema", err)
	case meta.Version == 0:
		r.unmigrated(ctx, db, layout)
	case meta.Version < schema.Version:
		r.Add(Fail, "schema", version, "run oncemill migrate")
	case meta.TooNew():
		r.Add(Fail, "schema", version, "upgrade this program")
	case meta.ReshardTo != 0:
		r.Add(Fail, "schema", fmt.Sprintf("the move to %d shards is unfinished, and consumers wait for it", meta.ReshardTo),
			fmt.Sprintf("run oncemill reshard --shards %d", meta.ReshardTo))
	default:
		r.Add(OK, "schema", fmt.Sprintf("version %d, %s", meta.Version, display.Count(int64(meta.Shards), "shard")), "")
		if db.Shards != 0 && db.Shards != meta.Shards {
			r.Add(Fail, "schema", fmt.Sprintf("the configuration says %d shards, so a service that uses it will not start", db.Shards),
				fmt.Sprintf("set shards to %d, or run oncemill reshard", meta.Shards))
		}
		r.tables(ctx, db, layout)
		return layout, true
	}
	return layout, false
}

func (r *Report) unmigrated(ctx context.Context, db Database, layout schema.Layout) {
	name := layout.Records[0].Name
	table, err := db.Table(ctx, name)
	_, ours := table.Columns["fingerprint"]
	switch {
	case err != nil:
		r.unfinished("schema", err)
	case len(table.Columns) == 0 || ours:
		r.Add(Fail, "schema", "oncemill's tables are not in this database", "run oncemill migrate, or set --table-prefix to the one that your services use")
	default:
		r.Add(Fail, "schema", "oncemill's tables are not in this database, and a hand-made table has the name "+name,
			"run oncemill migrate with a --table-prefix, then oncemill import --table "+name)
		r.tableRisks(ctx, db, name, "")
	}
}

func (r *Report) tables(ctx context.Context, db Database, layout schema.Layout) {
	err := db.CheckSchema(ctx, layout)
	if err == nil {
		r.Add(OK, "tables", "unique keys are in place, ids are compared as bytes, and the tables are transactional", "")
		return
	}
	if !strings.HasPrefix(err.Error(), "table ") {
		r.unfinished("tables", err)
		return
	}
	for fault := range strings.SplitSeq(err.Error(), "\n") {
		r.addFault(Fail, "tables", fault)
	}
}
