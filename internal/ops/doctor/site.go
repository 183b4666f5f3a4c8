package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/database/schema"
)

// durability reports the settings under which a crash or a failover does harm.
func (r *Report) durability(ctx context.Context, db Database) {
	before := len(r.Findings)
	db.EachHazard(ctx,
		func(h dialect.Hazard) { r.Add(failIf(h.Grave), "durability", h.Problem, h.Fix) },
		func(err error) { r.unfinished("durability", err) })
	if len(r.Findings) == before {
		r.Add(OK, "durability", "no unsafe setting", "")
	}
}

// settings reports what start-up refuses of the server.
func (r *Report) settings(ctx context.Context, db Database) (server dialect.Settings) {
	layout, err := schema.NewLayout(db.Prefix, 1)
	if err == nil {
		server, err = db.CheckServer(ctx, layout)
	}
	if err == nil {
		return server
	}
	for fault := range strings.SplitSeq(err.Error(), "\n") {
		if name, _, _ := strings.Cut(fault, " "); !r.names(name) {
			r.addFault(Fail, "settings", fault)
		}
	}
	return server
}

// names reports whether the durability check has already failed on a setting.
func (r *Report) names(setting string) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool {
		return f.Level == Fail && f.Check == "durability" && strings.HasPrefix(string(f.Detail), setting+" ")
	})
}

// site reports what has been done to the tables, and what this user may not do to them.
// It returns the layout with what it found, or as it was if the survey failed.
func (r *Report) site(ctx context.Context, db Database, layout schema.Layout, server dialect.Settings) schema.Layout {
	layout, err := db.Survey(ctx, layout, server)
	if err != nil {
		r.unfinished("tables", err)
		return layout
	}
	for _, name := range slices.Sorted(maps.Keys(layout.Site.Tables)) {
		// One cause may stand in the way of several kinds of statement.
		obstacles := slices.CompactFunc(layout.Site.Tables[name].Obstacles, func(a, b dialect.Obstacle) bool { return a.Fault == b.Fault })
		for _, o := range obstacles {
			r.addFault(failIf(o.To != ""), "tables", "table "+name+": "+o.Fault)
		}
	}
	// A user who may make none of a job's changes is not meant for it, as one that only monitors.
	for _, job := range schema.Jobs {
		for _, denial := range layout.Denials(job) {
			r.addFault(failIf(layout.Meant(job)), "rights", denial.Error())
		}
	}
	return layout
}

func failIf(grave bool) Level {
	if grave {
		return Fail
	}
	return Warn
}
