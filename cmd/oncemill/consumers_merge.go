package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

type mergeResult struct {
	DryRun bool                 `json:"dryRun"`
	From   display.Text         `json:"from"`
	Into   display.Text         `json:"into"`
	Found  tables.HoldingCounts `json:"found"`
	Moved  tables.HoldingCounts `json:"moved"`
}

func (a *app) consumersMergeCommand() *cobra.Command {
	var c consent
	cmd := &cobra.Command{
		Use:   "merge FROM INTO",
		Short: "Move one consumer's records, waiting messages, dead letters and leases into another",
		Long: `Move all that FROM has stored into INTO, which then skips what either has applied.

Both may be running. Handlers named FROM stop for good, and leave their messages
with the broker. Handlers named INTO wait for a few seconds, and then carry on
while the records are moved.

If the merge is interrupted, run it again. Until then INTO may be kept waiting.`,
		Example: `  oncemill consumers merge deduct-v2 deduct --dry-run
  oncemill consumers merge deduct-v2 deduct --yes`,
		Args: twoArguments("FROM", "INTO"),
		RunE: a.action(func(ctx context.Context, args []string) error { return a.mergeConsumers(ctx, c, args[0], args[1]) }),
	}
	c.addFlags(cmd)
	return cmd
}

func (a *app) mergeConsumers(ctx context.Context, c consent, from, into string) error {
	st, err := a.openStore(ctx, c.access(), nil)
	if err != nil {
		return err
	}
	merge, err := consumers.PlanMerge(ctx, engine.Of(st), from, into)
	if err != nil {
		return consumerError(err)
	}
	result := mergeResult{DryRun: c.dryRun, From: display.Text(from), Into: display.Text(into), Found: merge.Found}
	rows := func(n tables.HoldingCounts) string {
		return fmt.Sprintf("%s, %s, %s and %s from %s into %s", display.Count(n.Records, "record"), display.Count(n.Waiting, "waiting message"),
			display.Count(n.Letters, "dead letter"), display.Count(n.Leases, "lease"), result.From, result.Into)
	}
	a.noteMergeRisks(merge)
	if c.dryRun {
		return a.print(result, func(w io.Writer) { fmt.Fprintf(w, "Would move %s.\n", rows(result.Found)) })
	}
	if err := a.confirm(ctx, c, fmt.Sprintf("Move %s? They cannot be told apart afterwards.", rows(result.Found))); err != nil {
		return err
	}
	var done func()
	merge.Progress, done = a.progress("merging", merge.Found.Total())
	merge.Waits = func(what string) {
		done() // clears the bar's line
		a.note("Waiting for %s.", what)
	}
	err = merge.Run(ctx)
	done()
	if result.Moved = merge.Moved; err != nil {
		return fmt.Errorf("the merge stopped after %s, and %s may be kept waiting until you run it again: %w",
			display.Count(merge.Moved.Total(), "row"), result.Into, rewordedError{err})
	}
	return a.print(result, func(w io.Writer) { fmt.Fprintf(w, "Moved %s.\n", rows(result.Moved)) })
}

// noteMergeRisks points out what suggests a mistyped name, or needs doing next.
func (a *app) noteMergeRisks(m *consumers.Merge) {
	from, into := consumerRowOf(m.From), consumerRowOf(m.Into)
	if m.IntoIsNew {
		a.note("No handler has run as %s yet.", into.Name)
	}
	if from.Topic != "" && into.Topic != "" && from.Topic != into.Topic {
		a.note("%s reads the topic %s, and %s reads %s.", from.Name, from.Topic, into.Name, into.Topic)
	}
	if from.Service != "" && into.Service != "" && from.Service != into.Service {
		a.note("%s belongs to the service %s, and %s to %s.", from.Name, from.Service, into.Name, into.Service)
	}
	if from.Alive && from.MergedInto == "" {
		a.note("%s is running. Its handlers will stop, until they are restarted as %s.", from.Name, into.Name)
	}
}
