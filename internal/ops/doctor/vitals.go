package doctor

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

// DefaultMaxLag is how long a message may wait before that counts as a problem.
const DefaultMaxLag = 2 * time.Minute

// Source is one database to check. The label of the first is empty.
type Source struct {
	Label  string
	Engine *engine.Engine
}

// Part is the result of one read. If it has an error, its value is empty.
type Part[T any] struct {
	Value T
	Err   error
}

// Vitals is the state of one database's messages. The checks judge it, and the console
// shows it in tables, so the two cannot disagree.
type Vitals struct {
	Source
	// Now is the database's time. If it has an error, the database is down, and so has every other part.
	Now             Part[time.Time]
	Outbox          Part[[]tables.TopicBacklog]
	Routes          Part[[]tables.Route]
	Reconciliations Part[[]tables.Reconciliation]
	Consumers       Part[[]tables.Consumer]
	Waiting         Part[[]tables.ConsumerWaits]
	Letters         Part[[]tables.ConsumerRows]

	tables *tables.Set
	maxLag time.Duration
}

// deniedError names a table that this user may not read.
type deniedError struct{ table string }

func (e deniedError) Error() string { return "this user may not read " + dialect.Unqualified(e.table) }

// may returns the reason why a read of these tables should not be tried.
func (v *Vitals) may(reads ...string) error {
	for _, table := range reads {
		if !v.tables.Layout().MayRead(table) {
			return deniedError{table}
		}
	}
	return v.Now.Err
}

func readPart[T any](ctx context.Context, v *Vitals, read func(context.Context) (T, error), reads ...string) Part[T] {
	if err := v.may(reads...); err != nil {
		return Part[T]{Err: err}
	}
	value, err := read(ctx)
	if err != nil {
		return Part[T]{Err: err}
	}
	return Part[T]{Value: value}
}

func (v *Vitals) read(ctx context.Context) {
	t, l := v.tables, v.tables.Layout()
	v.Now = readPart(ctx, v, t.Now)
	v.Consumers = readPart(ctx, v, func(ctx context.Context) ([]tables.Consumer, error) { return t.Consumers.All(ctx, nil) }, l.Consumers())
	v.Routes = readPart(ctx, v, t.Routes.All, l.Routes())
	v.Reconciliations = readPart(ctx, v, t.Reconciliations.All, l.Reconciliations())
	v.Outbox = readPart(ctx, v, t.Health().Outbox, l.Outbox())
	v.Waiting = readPart(ctx, v, t.Health().Waiting, l.Waiting(), l.DeadLetters())
	v.Letters = readPart(ctx, v, t.Health().Letters, l.DeadLetters())
}

// readAll reads the databases at the same time. If there are several, they get half of the
// time that is left, so that one that hangs leaves time to judge the others.
func readAll(ctx context.Context, sources []Source, maxLag time.Duration) []*Vitals {
	if deadline, ok := ctx.Deadline(); ok && len(sources) > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	all := make([]*Vitals, len(sources))
	var reading sync.WaitGroup
	for i, s := range sources {
		all[i] = &Vitals{Source: s, tables: s.Engine.Tables(), maxLag: maxLag}
		reading.Go(func() { all[i].read(ctx) })
	}
	reading.Wait()
	return all
}

// Flow checks that messages are moving, and returns what it read. Every read is bounded,
// so it is quick enough for each request of a page.
func (r *Report) Flow(ctx context.Context, sources []Source, maxLag time.Duration) []*Vitals {
	all := readAll(ctx, sources, maxLag)
	for _, v := range all {
		c := &checks{Vitals: v, report: r, all: all, unreached: map[string]bool{}, served: map[string]bool{}}
		if v.Now.Err != nil {
			c.add(Finding{Level: Fail, Check: "database", Kind: DatabaseDown, Unchecked: true}, v.Now.Err.Error(),
				"see that the server is up, and that this program can reach it")
			continue
		}
		c.run(ctx, "outbox", c.outbox)
		c.run(ctx, "dead letters", c.letters)
		c.run(ctx, "reconciling", c.reconciliations)
		c.run(ctx, "arrivals", c.arrivals)
		c.run(ctx, "consumers", c.registry)
		c.run(ctx, "waiting", c.waiting)
		c.run(ctx, "crashes", c.crashes)
	}
	return all
}

// checks judges one database.
type checks struct {
	*Vitals
	report *Report
	// all is every database, since a consumer may read a topic that another one sends.
	all []*Vitals
	// check is the name of the check that is running.
	check string
	// unreached holds the consumers that the arrivals check has reported.
	unreached map[string]bool
	// served keeps the answers of isServed.
	served map[string]bool
}

// run calls find, which adds its findings, or returns what to say of having found none.
func (c *checks) run(ctx context.Context, check string, find func(context.Context) (sound string, err error)) {
	c.check = check
	before := len(c.report.Findings)
	if sound, err := find(ctx); err != nil {
		c.couldNotRun(err)
	} else if len(c.report.Findings) == before {
		c.add(Finding{Level: OK}, sound, "")
	}
}

func (c *checks) couldNotRun(err error) {
	if denied, ok := errors.AsType[deniedError](err); ok {
		c.add(Finding{Level: Warn, Unchecked: true}, "not checked, because "+denied.Error(), "run GRANT SELECT ON "+denied.table+" TO the user")
	} else {
		c.add(Finding{Level: Fail, Unchecked: true}, "the check could not run: "+err.Error(), unfinishedFix)
	}
}

func (c *checks) add(f Finding, detail, fix string) {
	f.Check, f.Database = cmp.Or(f.Check, c.check), display.Text(c.Label)
	f.Detail, f.Fix = display.Text(detail), display.Text(fix)
	c.report.Findings = append(c.report.Findings, f)
}

// Age is the time since t by the database's clock, or 0 if t is zero or to come.
func (v *Vitals) Age(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(v.Now.Value.Sub(t), 0)
}

// age is Age for a sentence.
func (v *Vitals) age(t time.Time) time.Duration { return v.Age(t).Round(time.Second) }

// count is [display.Count] for an amount that may be a lower bound.
func count(a tables.Amount, noun string) string {
	if a.AtLeast {
		return "at least " + display.Count(a.N, noun)
	}
	return display.Count(a.N, noun)
}

// IsLate reports whether something that has waited since t has waited too long.
func (v *Vitals) IsLate(t time.Time) bool { return v.Age(t) > v.maxLag }
