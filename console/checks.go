package console

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/doctor"
)

const (
	// slowEvery is how often Run repeats doctor's slow checks. A page runs them itself
	// only if their findings are older than slowLasts, as they are without Run.
	slowEvery = time.Minute
	slowLasts = 3 * time.Minute
)

// slowFindings keeps the latest findings of the slow checks, by database.
type slowFindings struct {
	mu      sync.Mutex
	byLabel map[string]datedFindings
}

type datedFindings struct {
	at       time.Time
	findings []doctor.Finding
}

// of runs the checks unless their findings are younger than maxAge.
func (s *slowFindings) of(ctx context.Context, source doctor.Source, maxAge time.Duration) []doctor.Finding {
	s.mu.Lock()
	last := s.byLabel[source.Label]
	s.mu.Unlock()
	if time.Since(last.at) < maxAge {
		return last.findings
	}
	// The findings of an outage would outlast it, and the quick checks report one anyway.
	if _, err := source.Engine.Now(ctx); err != nil {
		return []doctor.Finding{{
			Level: doctor.Warn, Check: "schema", Database: display.Text(source.Label), Unchecked: true,
			Detail: display.Text("the server and the schema were not checked: " + err.Error()),
		}}
	}
	var report doctor.Report
	report.Slow(ctx, source)
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.byLabel == nil {
			s.byLabel = map[string]datedFindings{}
		}
		s.byLabel[source.Label] = datedFindings{time.Now(), report.Findings}
	}
	return report.Findings
}

// sources is the console's own database, and then the others.
func (c *Console) sources() []doctor.Source {
	sources := []doctor.Source{{Engine: c.engine}}
	for _, other := range c.others {
		sources = append(sources, doctor.Source{Label: other.label, Engine: other.engine})
	}
	return sources
}

// check runs all of doctor's checks on every database.
func (c *Console) check(ctx context.Context) (report doctor.Report, all []*doctor.Vitals) {
	all = report.Flow(ctx, c.sources(), c.cfg.MaxLag)
	for _, v := range all {
		if v.Now.Err == nil {
			report.Findings = append(report.Findings, c.slow.of(ctx, v.Source, slowLasts)...)
		}
	}
	return report, all
}

// renewSlowFindings keeps the slow checks off the pages. It takes no turn, because a
// database that hangs would keep that turn from the pages.
func (c *Console) renewSlowFindings(ctx context.Context) {
	for {
		for _, source := range c.sources() {
			limited, cancel := context.WithTimeout(ctx, c.cfg.QueryTimeout)
			c.slow.of(limited, source, 0)
			cancel()
		}
		if !backoff.Sleep(ctx, slowEvery) {
			return
		}
	}
}
