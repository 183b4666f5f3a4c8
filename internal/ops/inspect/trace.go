package inspect

// A trace is made in four parts, each in a file of its own:
//
//	trace.go          asks all the databases at once, a round for each step of outputs
//	trace_read.go     reads one database
//	trace_order.go    puts the events in an order in which no effect precedes its cause
//	trace_outcome.go  says for each message and consumer how things stand
//
// trace_near.go is for an id that no database has.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/display"
)

// Trace is all that some stores hold about one bizId.
type Trace struct {
	BizID display.Text `json:"bizId"`
	// Events is the rows that hold the id now, oldest first, with their stored times.
	Events []Event `json:"events"`
	// Timeline adds the steps that led there, and the outputs of handlers.
	Timeline []Event `json:"timeline"`
	// Messages says of each message in the timeline whether it was sent, and what each consumer did with it.
	Messages  []Journey  `json:"messages"`
	Databases []Database `json:"databases"`
	// Depth is [TraceOptions.Depth]. MoreOutputs is set if outputs lie beyond it, or beyond [MaxOutputs].
	Depth       int  `json:"depth"`
	MoreOutputs bool `json:"moreOutputs"`
	// Truncated is set if some table had more than [MaxEvents] rows for an id.
	Truncated bool `json:"truncated"`
	// Unread names what Events leaves out, because this user may not read it or it took too long.
	Unread []string `json:"unread,omitempty"`

	// These are set if the timeline is empty. Near is the stored ids that differ only in case or surrounding space.
	Near  []display.Text `json:"near,omitempty"`
	Hints []string       `json:"hints,omitempty"`
}

// Database says how far one [Source] could be read.
type Database struct {
	Label display.Text `json:"label"`
	// Error is set if the database failed. The trace has what it gave before that.
	Error display.Text `json:"error,omitempty"`
	// Gaps has a sentence for each part that the trace leaves out.
	Gaps []string `json:"gaps,omitempty"`
	// ClockAheadSeconds is by how much its clock is ahead of the first database's, if that is sure to matter.
	ClockAheadSeconds float64 `json:"clockAheadSeconds,omitempty"`
}

// Source is one database of a trace.
type Source struct {
	// Label is shown, so it must hold no password.
	Label string
	Store Store
	// Err is set, and Store is not, if the database could not be opened.
	Err error
}

// TraceOptions bounds a trace.
type TraceOptions struct {
	// Depth is how many steps of outputs are followed. An output that keeps the traced id is no step.
	Depth int
	// Quick leaves out what no index reaches, and says so. Without it such a table is scanned.
	Quick bool
	// Patience is how long one of several databases may hold up a round. 0 is no limit.
	Patience time.Duration
}

// The bounds of a trace. MaxEvents is for each table and id, and MaxOutputs for all outputs with other ids.
const (
	MaxEvents    = 500
	MaxOutputs   = 50
	DefaultDepth = 3
	MaxDepth     = 10
)

// CheckBizID refuses an id that no message can have.
func CheckBizID(bizID string) error {
	if bizID == "" || len(bizID) > oncemill.MaxBizIDBytes {
		return fmt.Errorf("a bizId has 1 to %d bytes, and this one has %d", oncemill.MaxBizIDBytes, len(bizID))
	}
	return nil
}

// CheckDepth refuses a [TraceOptions.Depth] that is out of range.
func CheckDepth(depth int) error {
	if depth < 0 || depth > MaxDepth {
		return fmt.Errorf("the depth is %d, and must be from 0 to %d", depth, MaxDepth)
	}
	return nil
}

// Trace is [TraceAcross] for one store.
func (s Store) Trace(ctx context.Context, bizID string) (Trace, error) {
	return TraceAcross(ctx, []Source{{Store: s}}, bizID, TraceOptions{Depth: DefaultDepth})
}

// TraceAcross finds an id in every source, of which there is at least one. A source that fails
// is named in [Trace.Databases]. Only if all of them fail is there an error, the first one's.
func TraceAcross(ctx context.Context, sources []Source, bizID string, opts TraceOptions) (Trace, error) {
	trace := Trace{BizID: display.Text(bizID), Events: []Event{}, Timeline: []Event{}, Messages: []Journey{}, Depth: opts.Depth}
	if err := cmp.Or(CheckBizID(bizID), CheckDepth(opts.Depth)); err != nil {
		return trace, err
	}
	t := tracer{bizID: bizID, opts: opts, depths: map[operation]int{}}
	for i, source := range sources {
		t.readers = append(t.readers, newReader(i, source, len(sources) > 1, opts.Quick))
	}
	t.round(ctx, func(ctx context.Context, r *reader) error { return r.begin(ctx, bizID) })
	trace.MoreOutputs = t.followOutputs(ctx)
	events := t.events()
	for _, e := range events {
		if !e.step && e.Depth == 0 {
			row := *e
			row.BizID = "" // the trace has it
			trace.Events = append(trace.Events, row)
		}
	}
	slices.SortStableFunc(trace.Events, func(a, b Event) int { return a.Time.Compare(b.Time) })

	if len(events) == 0 {
		trace.Near, trace.Hints = t.explainAbsence(ctx)
	} else {
		t.measureClocks(ctx)
		story := t.link(events)
		trace.Messages = t.journeys(story)
		trace.Timeline = inOrder(append(story.events, t.pauses(ctx, trace.Messages)...))
	}

	for _, r := range t.readers {
		trace.Databases = append(trace.Databases, r.report())
		trace.Truncated = trace.Truncated || r.truncated
		for _, part := range r.unread {
			if (part == errUnreadWaiting || part == errUnreadLeases) && !slices.Contains(trace.Unread, string(part)) {
				trace.Unread = append(trace.Unread, string(part))
			}
		}
	}
	if !slices.ContainsFunc(t.readers, func(r *reader) bool { return r.err == nil }) {
		return trace, t.readers[0].err
	}
	return trace, nil
}

// tracer is one run of [TraceAcross].
type tracer struct {
	bizID   string
	opts    TraceOptions
	readers []*reader
	// depths has the outputs with other ids that are followed.
	depths map[operation]int
}

// round has each database that has not failed do some work, all at once.
func (t *tracer) round(ctx context.Context, work func(context.Context, *reader) error) {
	var all sync.WaitGroup
	for _, r := range t.readers {
		if r.err != nil {
			continue
		}
		all.Go(func() {
			limited := ctx
			if len(t.readers) > 1 && t.opts.Patience > 0 {
				var cancel context.CancelFunc
				limited, cancel = context.WithTimeout(ctx, t.opts.Patience)
				defer cancel()
			}
			if r.err = work(limited, r); r.err != nil && limited.Err() != nil && ctx.Err() == nil {
				r.err = fmt.Errorf("it did not answer within %s: %w", t.opts.Patience, r.err)
			}
		})
	}
	all.Wait()
}

// followOutputs reads the outputs of each handler in the trace, then what became of them,
// and so on. It reports whether it has left any out.
func (t *tracer) followOutputs(ctx context.Context) (more bool) {
	read := map[string]bool{t.bizID: true}
	for depth := 1; ; depth++ {
		t.round(ctx, func(ctx context.Context, r *reader) error { return r.readOutputs(ctx, t.follows) })
		var ids []string
		known := len(t.depths)
		for _, r := range t.readers {
			for _, e := range r.events {
				if _, isOutput := r.inputs[e.parent]; !isOutput || t.follows(e) {
					continue
				}
				if depth > t.opts.Depth || len(t.depths) == MaxOutputs {
					more = true
					continue
				}
				t.depths[e.operation()] = depth
				if id := string(e.BizID); !read[id] {
					read[id], ids = true, append(ids, id)
				}
			}
		}
		if len(t.depths) == known {
			return more
		}
		t.round(ctx, func(ctx context.Context, r *reader) error { return r.read(ctx, ids) })
	}
}

// follows reports whether an event belongs in the trace. Of an output's id, only that one
// operation does, because unrelated messages may have the same id under another type.
func (t *tracer) follows(e *Event) bool {
	return string(e.BizID) == t.bizID || t.depths[e.operation()] > 0
}

func (t *tracer) events() (events []*Event) {
	for _, r := range t.readers {
		for _, e := range r.events {
			if !t.follows(e) {
				continue
			}
			e.Depth = t.depths[e.operation()]
			if input, ok := r.inputs[e.parent]; ok && e.State != Sent {
				e.OutputOf, e.causes = &Input{input.Consumer, input.BizID}, []*Event{input}
			}
			events = append(events, e)
		}
	}
	return events
}
