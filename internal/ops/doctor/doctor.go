// Package doctor looks for what could lose, double or stall a message. It only reads.
package doctor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/database/admin"
	"github.com/oncemill/oncemill/internal/database/schema"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/importer"
	"github.com/oncemill/oncemill/internal/tables"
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

	// Database is the label of one of the further databases. It, Consumer and Topic say where, and may be empty.
	Database display.Text `json:"database,omitempty"`
	Consumer display.Text `json:"consumer,omitempty"`
	Topic    display.Text `json:"topic,omitempty"`
	// BizID is a message to trace, as an example of the problem.
	BizID display.Text `json:"bizId,omitempty"`
	// Since is when the problem began, if that is known.
	Since time.Time `json:"since,omitzero"`
	// Unchecked is set if the check could not look at all that it should.
	Unchecked bool `json:"unchecked,omitempty"`
	Kind      Kind `json:"-"`
	// Unreached is how many sent messages a consumer has no trace of.
	Unreached tables.Amount `json:"-"`
}

// Kind tells the console which headline and which link a finding gets.
type Kind int

// The kinds. Findings about the server and the schema are all Other.
const (
	Other Kind = iota
	DatabaseDown
	NoRelay
	BrokerFailing
	BrokerUnserved
	RelayBehind
	Switching
	BehindParked
	ParkedRows
	DeadLetters
	Missing
	Stuck
	MaybeStuck
	Behind
	NotSeen
	Paused
	Slowed
	HalfMerged
	Overdue
	LongWait
	HeldKeys
	CrashLoop
	AbandonedLeases
)

// Report collects findings.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Add notes a finding.
func (r *Report) Add(level Level, check, detail, fix string) {
	r.Findings = append(r.Findings, Finding{Level: level, Check: check, Detail: display.Text(detail), Fix: display.Text(fix)})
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
	r.Add(Fail, check, "the check could not run: "+err.Error(), unfinishedFix)
	r.Findings[len(r.Findings)-1].Unchecked = true
}

const unfinishedFix = "mend the findings above, and see that this user may read the tables"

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
	// Others are further databases, whose messages are checked too.
	Others []Source
}

// Store runs every check on a database on which no store is open. The console, which has
// a store, runs the same checks as [Report.Flow] and [Report.Slow].
func (r *Report) Store(ctx context.Context, db Database) {
	layout, surveyed, ok := r.setup(ctx, db)
	if !ok {
		return
	}
	own := Source{Engine: engine.ReadOnly(db.ForReading(surveyed))}
	all := r.Flow(ctx, append([]Source{own}, db.Others...), db.MaxLag)
	r.leases(ctx, own)
	r.snapshots(ctx, db, layout)
	for _, other := range all[1:] {
		if other.Now.Err == nil {
			r.Slow(ctx, other.Source)
		}
	}
}

// Slow runs the checks that [Report.Flow] leaves out, because their time has no bound:
// those of the server, the schema and the leases. Their answers seldom change.
func (r *Report) Slow(ctx context.Context, s Source) {
	var own Report
	db := Database{Database: s.Engine.Admin(), Prefix: s.Engine.Tables().Layout().Prefix}
	if layout, _, ok := own.setup(ctx, db); ok {
		own.leases(ctx, s)
		own.snapshots(ctx, db, layout)
	}
	for _, f := range own.Findings {
		f.Database = display.Text(s.Label)
		r.Findings = append(r.Findings, f)
	}
}

// setup checks the server's settings and oncemill's tables. It reports whether there are
// tables to look into. The surveyed layout also knows this user's rights.
func (r *Report) setup(ctx context.Context, db Database) (layout, surveyed schema.Layout, ok bool) {
	if err := db.CheckSession(ctx); err != nil {
		r.addFault(Fail, "session", err.Error())
		return layout, surveyed, false
	}
	r.durability(ctx, db)
	server := r.settings(ctx, db)
	if layout, ok = r.schema(ctx, db); ok {
		surveyed = r.site(ctx, db, layout, server)
	}
	return layout, surveyed, ok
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
