package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	perSecond     = "msg/s"
	milliseconds  = "ms"
	seconds       = "s"
	megabytes     = "MB"
	percentOfCore = "%core"
)

// result is one line of output. A figure with nothing to compare has no baseline and no ratio.
type result struct {
	Name     string  `json:"name"`
	Backend  string  `json:"backend"`
	Ours     float64 `json:"ours"`
	Baseline float64 `json:"baseline,omitempty"`
	// Ratio is above 1 when ours is faster, whatever the unit.
	Ratio float64 `json:"ratio,omitempty"`
	Unit  string  `json:"unit"`
	// Target is the ratio to reach, and Limit a figure for Ours to stay under.
	Target float64 `json:"target,omitempty"`
	Limit  float64 `json:"limit,omitempty"`

	OursAllocs     float64   `json:"ours_allocs,omitempty"`
	BaselineAllocs float64   `json:"baseline_allocs,omitempty"`
	OursRounds     []float64 `json:"ours_rounds,omitempty"`
	BaselineRounds []float64 `json:"baseline_rounds,omitempty"`
	Note           string    `json:"note,omitempty"`
	// Scale marks the figures of a smoke run.
	Scale float64 `json:"scale,omitempty"`
}

func (r result) met() bool { return r.Ratio >= r.Target && (r.Limit == 0 || r.Ours < r.Limit) }

// printer prints each result as soon as it is known.
type printer struct {
	w      io.Writer
	opts   options
	headed bool
	err    error
}

const rowFormat = "%-29s %-8s %-5s %9s %9s %6s %-12s %9s %11s  %s"

func (p *printer) print(r result) {
	if p.opts.scale != 1 {
		r.Scale = p.opts.scale
	}
	if p.opts.json {
		p.err = cmp.Or(p.err, json.NewEncoder(p.w).Encode(r))
		return
	}
	if !p.headed {
		p.headed = true
		if r.Scale != 0 {
			p.line("A smoke run at scale %g: its figures mean nothing.", r.Scale)
		}
		p.line(rowFormat, "name", "backend", "unit", "ours", "baseline", "ratio", "target", "spread", "allocs/msg", "")
	}
	figure := "%.0f"
	if r.Unit == milliseconds || r.Unit == seconds || r.Unit == percentOfCore {
		figure = "%.2f"
	}
	p.line(rowFormat, r.Name, r.Backend, r.Unit, cell(figure, r.Ours), cell(figure, r.Baseline), cell("%.2f", r.Ratio), verdict(r),
		cell("%.0f%%", spread(r.OursRounds), spread(r.BaselineRounds)), cell("%.0f", r.OursAllocs, r.BaselineAllocs), r.Note)
}

func (p *printer) line(format string, args ...any) {
	_, err := fmt.Fprintln(p.w, strings.TrimRight(fmt.Sprintf(format, args...), " "))
	p.err = cmp.Or(p.err, err)
}

// cell joins the values that are set.
func cell(format string, values ...float64) string {
	var parts []string
	for _, v := range values {
		if v != 0 {
			parts = append(parts, fmt.Sprintf(format, v))
		}
	}
	return cmp.Or(strings.Join(parts, "/"), "-")
}

// spread is the range of the rounds, as a percentage of their median.
func spread(rounds []float64) float64 {
	if len(rounds) == 0 {
		return 0
	}
	return 100 * (slices.Max(rounds) - slices.Min(rounds)) / median(rounds)
}

func verdict(r result) string {
	word := "met"
	if !r.met() {
		word = "MISSED"
	}
	switch {
	case r.Target != 0:
		return fmt.Sprintf("%g %s", r.Target, word)
	case r.Limit != 0:
		return fmt.Sprintf("<%g %s", r.Limit, word)
	}
	return "-"
}
