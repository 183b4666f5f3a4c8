package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// change is replay, discard, run or park.
type change struct {
	verb, past string
	// question takes the number of messages.
	question string
	// final is set if the change cannot be undone, and so is confirmed even for one REF.
	final  bool
	action kept.Action
	// next says what follows the change.
	next string
}

type changeFlags struct {
	consent
	kind   messageKind
	filter tables.Filter
	all    bool
}

type changeResult struct {
	Action  string       `json:"action"`
	DryRun  bool         `json:"dryRun"`
	Matched []tables.Ref `json:"matched"`
	Changed int64        `json:"changed"`
	// Gone counts those that were applied or removed meanwhile.
	Gone   int64           `json:"gone"`
	Failed []changeFailure `json:"failed"`
	// Skipped counts the waiting messages that were left to take their turn.
	Skipped int64 `json:"skipped,omitempty"`
	// Stale counts those that were replayed, tried or parked again after they were counted.
	Stale int64 `json:"stale,omitempty"`
}

type changeFailure struct {
	Ref   tables.Ref   `json:"ref"`
	Error display.Text `json:"error"`
}

const previewRows = 10

func (a *app) changeCommand(k messageKind, fromFlags func() change, cmd *cobra.Command) *cobra.Command {
	o := changeFlags{kind: k}
	cmd.Use += " {REF... | FILTER... | --all}"
	cmd.ValidArgsFunction = a.completeRefs(k)
	cmd.RunE = a.action(func(ctx context.Context, args []string) error { return a.changeMessages(ctx, fromFlags(), o, args) })
	k.addFilterFlags(cmd, &o.filter)
	cmd.Flags().BoolVar(&o.all, "all", false, "every "+k.noun)
	o.addFlags(cmd)
	return cmd
}

func (a *app) changeMessages(ctx context.Context, c change, o changeFlags, args []string) error {
	named, err := o.named(args)
	if err != nil {
		return err
	}
	st, err := a.openStore(ctx, o.access(), nil)
	if err != nil {
		return err
	}
	e := engine.Of(st)
	chosen, preview, err := choose(ctx, e, named, o.filter)
	if err != nil {
		return err
	}
	refs, risky := chosen.Refs, c.action != kept.Discard && len(chosen.StandIns) > 0
	if risky {
		fmt.Fprintf(a.err, "Without a usable id: %s. %s\n", display.Count(int64(len(chosen.StandIns)), "message"), kept.StandInRisk)
	}
	result := changeResult{Action: c.verb, DryRun: o.dryRun, Matched: refs, Failed: []changeFailure{}}
	count := display.Count(int64(len(refs)), "message")
	writePreview := func(w io.Writer) {
		o.kind.write(w, preview)
		if more := len(refs) - len(preview); more > 0 {
			fmt.Fprintf(w, "and %s more\n", display.Number(int64(more)))
		}
	}
	if o.dryRun {
		return a.print(result, func(w io.Writer) {
			writePreview(w)
			fmt.Fprintf(w, "Would %s %s.\n", c.verb, count)
		})
	}
	if len(refs) > 0 && (c.final || risky || len(named) != 1) {
		if a.inTerminal && !o.yes {
			writePreview(a.err)
		}
		if err := a.confirm(ctx, o.consent, fmt.Sprintf(c.question, count)); err != nil {
			return err
		}
	}
	a.applyChange(ctx, kept.Of(e), c.verb, chosen, kept.Bulk{Action: c.action, SkipOutOfTurn: len(named) == 0}, &result)
	return a.reportChange(c, result)
}

// named parses the REFs, and sees that exactly one way of choosing was used.
func (o changeFlags) named(args []string) (refs []tables.Ref, _ error) {
	ways := 0
	for _, used := range [...]bool{len(args) > 0, o.filter != tables.Filter{Source: o.kind.source}, o.all} {
		if used {
			ways++
		}
	}
	if ways != 1 {
		return nil, usagef("choose the messages in one way: by REFs such as %s, by filters such as --biz-id, or with --all", o.kind.example)
	}
	for _, arg := range args {
		ref, err := o.kind.parseRef(arg)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs, nil
}

// choose fixes the list before anything is asked, so a message that is parked,
// or parked again, while the question is open is left alone.
func choose(ctx context.Context, e *engine.Engine, named []tables.Ref, filter tables.Filter) (chosen kept.Selection, preview []inspect.Parked, err error) {
	view := inspect.Of(e)
	if len(named) == 0 {
		if chosen, err = kept.Of(e).Select(ctx, filter); err != nil {
			return chosen, nil, err
		}
		page, err := view.List(ctx, filter, min(max(len(chosen.Refs), 1), previewRows))
		return chosen, page.Messages, err
	}
	found, err := kept.Of(e).Find(ctx, kept.Search{Filter: filter, Refs: named})
	if err != nil {
		return chosen, nil, err
	}
	chosen = kept.NewSelection()
	chosen.Versions = found.Selection().Versions
	for _, ref := range named {
		m, err := view.Get(ctx, ref, 1)
		if err != nil {
			return chosen, nil, fmt.Errorf("%w, so nothing was changed", rewordedError{err})
		}
		if chosen.Add(m.Ref, string(m.BizID)); len(preview) < previewRows {
			preview = append(preview, m.Parked)
		}
	}
	return chosen, preview, nil
}

func (a *app) applyChange(ctx context.Context, messages kept.Messages, verb string, chosen kept.Selection, bulk kept.Bulk, result *changeResult) {
	advance, done := a.progress(verb, int64(len(chosen.Refs)))
	defer done()
	bulk.Progress = func(tables.Ref, error, kept.Result) { advance(1) }
	r := messages.DoAll(ctx, chosen, bulk)
	result.Changed, result.Gone, result.Skipped, result.Stale = r.Changed, r.Gone, r.Skipped, r.Stale
	for _, f := range r.Failed {
		result.Failed = append(result.Failed, changeFailure{f.Ref, display.Text(rewordedError{f.Err}.Error())})
	}
}

func (a *app) reportChange(c change, result changeResult) error {
	err := a.print(result, func(w io.Writer) {
		fmt.Fprintf(w, "%s %s.\n", c.past, display.Count(result.Changed, "message"))
		if result.Gone > 0 {
			fmt.Fprintf(w, "%s had gone meanwhile.\n", display.Count(result.Gone, "message"))
		}
		if result.Stale > 0 {
			fmt.Fprintf(w, "Left %s alone: replayed, tried or parked again since the count.\n", display.Count(result.Stale, "message"))
		}
		if result.Skipped > 0 {
			fmt.Fprintf(w, "Passed over %s: running already, behind another, or held by a dead letter.\n", display.Count(result.Skipped, "message"))
		}
		for _, f := range result.Failed {
			fmt.Fprintf(w, "%s failed: %s\n", f.Ref, hanging(f.Error, "  "))
		}
	})
	if result.Changed > 0 && c.next != "" {
		a.note("%s", c.next)
	}
	if left := int64(len(result.Matched)) - result.Changed - result.Gone - result.Skipped - result.Stale; left > 0 {
		return fmt.Errorf("the %s is unfinished, with %s left", c.verb, display.Count(left, "message"))
	}
	return err
}
