// Package doctor looks for what could lose, double or stall a message. It only reads.
package doctor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database/admin"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/importer"
)

// Level is how much a finding matters.
type Level string

// The levels. Fail means that messages can be lost or doubled, or are not moving.
const (
	OK   Level = "ok"
	Warn Level = "warn"
	Fail Level = "fail"
)

// Finding is the result of one check. All but OK have a fix.
type Finding struct {
	Level  Level        `json:"level"`
	Check  string       `json:"check"`
	Detail display.Text `json:"detail"`
	Fix    display.Text `json:"fix,omitempty"`
}

// Report collects findings.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Add notes a finding.
func (r *Report) Add(level Level, check, detail, fix string) {
	r.Findings = append(r.Findings, Finding{level, check, display.Text(detail), display.Text(fix)})
}

// Count is the number of findings at a level.
func (r *Report) Count(level Level) (n int64) {
	for _, f := range r.Findings {
		if f.Level == level {
			n++
		}
	}
	return n
}

// A check that could not run must not pass for one that found nothing.
func (r *Report) unfinished(check string, err error) {
	r.Add(Fail, check, "the check could not run: "+err.Error(), "mend the findings above, and see that this user may read the tables")
}

// addFault takes the store's own errors, which read "problem: remedy".
func (r *Report) addFault(level Level, check, fault string) {
	at := strings.LastIndex(fault, ": ")
	if at < 0 {
		r.Add(level, check, fault, "compare the database with the output of oncemill migrate --print")
		return
	}
	r.Add(level, check, fault[:at], strings.NewReplacer(
		"store.MigrationSQL", "oncemill migrate --print", "TablePrefix", "--table-prefix").Replace(fault[at+2:]))
}

// Database is a database that answers, and what to expect of it.
type Database struct {
	admin.Database
	Prefix string
	// Shards is the configured count, or 0.
	Shards int
	// MaxLag is how long a due outbox row or waiting message may wait.
	MaxLag time.Duration
}

// Store checks oncemill's own tables and the server's settings.
func (r *Report) Store(ctx context.Context, db Database) {
	if err := db.CheckSession(ctx); err != nil {
		r.addFault(Fail, "session", err.Error())
		return
	}
	r.durability(ctx, db)
	server := r.settings(ctx, db)
	if layout, ok := r.schema(ctx, db); ok {
		surveyed := r.site(ctx, db, layout, server)
		r.backlog(ctx, db, layout)
		r.consumerSide(ctx, db, surveyed)
		r.snapshots(ctx, db, layout)
	}
}

// ExistingTable checks an idempotency table that a team made for itself, and the server's settings.
func (r *Report) ExistingTable(ctx context.Context, db Database, name, idColumn string) {
	r.durability(ctx, db)
	r.tableRisks(ctx, db, name, idColumn)
}

func (r *Report) tableRisks(ctx context.Context, db Database, name, idColumn string) {
	table, err := importer.Open(ctx, db.Database, name, idColumn)
	if err != nil {
		r.Add(Fail, "table", err.Error(), "name the table with --table, and its column of ids with --id-column")
		return
	}
	risks, err := table.Risks(ctx)
	if err != nil {
		r.unfinished("table", err)
		return
	}
	for _, risk := range risks {
		r.Add(failIf(risk.Grave), "table", fmt.Sprintf("%s: %s", name, risk.Problem), risk.Fix)
	}
	if len(risks) == 0 {
		r.Add(OK, "table", name+" has a sound unique key", "")
	}
}
