package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

func (a *app) consumersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consumers",
		Short: "List, pause, resume and merge consumers",
		Long: `A consumer is the name under which a guarded handler keeps its records. Each
one is registered when its handler starts.`,
		RunE: needSubcommand,
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "list",
		Short: "List the consumers, with their states and when they last ran",
		Args:  cobra.NoArgs,
		RunE:  a.action(a.listConsumers),
	}, &cobra.Command{
		Use:   "pause NAME",
		Short: "Stop a consumer from starting messages, in every process",
		Long: `Stop a consumer from starting messages, in every process, within about two seconds.

Running handlers finish. Other messages stay with the broker or in the waiting
table, and use no attempts. The pause lasts through restarts.`,
		Args: oneArgument("NAME"),
		RunE: a.action(func(ctx context.Context, args []string) error { return a.pauseConsumer(ctx, args[0], true) }),
	}, &cobra.Command{
		Use:   "resume NAME",
		Short: "Let a paused consumer carry on",
		Args:  oneArgument("NAME"),
		RunE:  a.action(func(ctx context.Context, args []string) error { return a.pauseConsumer(ctx, args[0], false) }),
	}, a.consumersMergeCommand(), a.consumersAssignCommand())
	return cmd
}

func twoArguments(first, second string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 2 {
			return fmt.Errorf("%s takes %s and %s, and got %d arguments", cmd.Name(), first, second, len(args))
		}
		return nil
	}
}

// consumerError gives an error of the registry its exit code.
func consumerError(err error) error {
	switch {
	case errors.Is(err, consumers.ErrUnknown):
		return exitf(exitNotFound, "%w. See oncemill consumers list.", err)
	case errors.Is(err, consumers.ErrBadName):
		return usagef("%w", err)
	}
	return rewordedError{err}
}

// consumerRow is a consumer as the commands show it.
type consumerRow struct {
	Name       display.Text `json:"name"`
	Handler    display.Text `json:"handler"`
	Topic      display.Text `json:"topic"`
	Group      display.Text `json:"group"`
	Service    display.Text `json:"service"`
	State      display.Text `json:"state"`
	MergedInto display.Text `json:"mergedInto,omitempty"`
	Alive      bool         `json:"alive"`
	Slowed     bool         `json:"slowed"`
	AliveAt    time.Time    `json:"aliveAt,omitzero"`
	AppliedAt  time.Time    `json:"appliedAt,omitzero"`
}

func consumerRowOf(c tables.Consumer) consumerRow {
	return consumerRow{
		Name: display.Text(c.Name), Handler: display.Text(c.Handler), Topic: display.Text(c.Topic), Group: display.Text(c.Group),
		Service: display.Text(c.Service), State: display.Text(c.State), MergedInto: display.Text(c.MergedInto),
		Alive: c.Alive(), Slowed: c.Slowed, AliveAt: c.AliveAt, AppliedAt: c.AppliedAt,
	}
}

func (a *app) listConsumers(ctx context.Context, _ []string) error {
	st, err := a.openStore(ctx, reading, nil)
	if err != nil {
		return err
	}
	all, err := engine.Of(st).Tables().Consumers.All(ctx, nil)
	if err != nil {
		return err
	}
	rows := make([]consumerRow, len(all))
	for i, c := range all {
		rows[i] = consumerRowOf(c)
		if c.InMerge() {
			a.note("The merge of %s is unfinished. If it is not running now, run it again.", rows[i].Name)
		}
	}
	if len(rows) == 0 {
		a.note("No consumer has been registered yet.")
	}
	return a.print(struct {
		Consumers []consumerRow `json:"consumers"`
	}{rows}, func(w io.Writer) { writeConsumers(w, rows) })
}

func writeConsumers(w io.Writer, rows []consumerRow) {
	if len(rows) == 0 {
		return
	}
	when := func(t time.Time) string {
		if t.IsZero() {
			return "never"
		}
		return t.Format(time.DateTime)
	}
	orDash := func(t display.Text) string {
		if t == "" {
			return "-"
		}
		return t.String()
	}
	columns(w, func(w io.Writer) {
		fmt.Fprintln(w, "NAME\tSTATE\tALIVE (UTC)\tLAST APPLIED (UTC)\tTOPIC\tGROUP\tSERVICE")
		for _, c := range rows {
			state, alive := c.State.String(), when(c.AliveAt)
			if c.MergedInto != "" {
				state += " into " + c.MergedInto.String()
			} else if c.Slowed {
				state += ", slowed"
			}
			if c.Alive {
				alive = "now"
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", c.Name, state, alive, when(c.AppliedAt), orDash(c.Topic), orDash(c.Group), orDash(c.Service))
		}
	})
}

func (a *app) pauseConsumer(ctx context.Context, name string, paused bool) error {
	st, err := a.openStore(ctx, writing, nil)
	if err != nil {
		return err
	}
	before, err := consumers.SetPaused(ctx, engine.Of(st), name, paused)
	if err != nil {
		return consumerError(err)
	}
	state, done := tables.ConsumerActive, "Resumed"
	if paused {
		state, done = tables.ConsumerPaused, "Paused"
	}
	return a.print(struct {
		Name    display.Text         `json:"name"`
		State   tables.ConsumerState `json:"state"`
		Changed bool                 `json:"changed"`
	}{display.Text(name), state, before.State != state}, func(w io.Writer) {
		if before.State == state {
			fmt.Fprintf(w, "%s was %s already.\n", display.Text(name), state)
		} else {
			fmt.Fprintf(w, "%s %s.\n", done, display.Text(name))
		}
	})
}

func (a *app) consumersAssignCommand() *cobra.Command {
	var c consent
	cmd := &cobra.Command{
		Use:   "assign NAME SERVICE",
		Short: "Give a consumer name to another service",
		Long: `Give a consumer, with all its records, to another service. Use it when a handler
has moved to another program, or a program's main package has a new path.

Running processes of the old service carry on, but a new one is refused.`,
		Example: `  oncemill consumers assign deduct-stock example.com/shop/cmd/stock`,
		Args:    twoArguments("NAME", "SERVICE"),
		RunE:    a.action(func(ctx context.Context, args []string) error { return a.assignConsumer(ctx, c, args[0], args[1]) }),
	}
	c.addFlags(cmd)
	return cmd
}

func (a *app) assignConsumer(ctx context.Context, c consent, name, service string) error {
	st, err := a.openStore(ctx, c.access(), nil)
	if err != nil {
		return err
	}
	before, err := consumers.Find(ctx, engine.Of(st), name)
	if err != nil {
		return consumerError(err)
	}
	what, done := fmt.Sprintf("%s from the service %s to %s", display.Text(name), display.Text(before.Service), display.Text(service)), "Would give"
	if !c.dryRun {
		if err := a.confirm(ctx, c, "Give "+what+"? It will skip every message that "+display.Text(name).String()+" has applied."); err != nil {
			return err
		}
		if err := consumers.Assign(ctx, engine.Of(st), name, service); err != nil {
			return consumerError(err)
		}
		done = "Gave"
	}
	return a.print(struct {
		DryRun  bool         `json:"dryRun"`
		Name    display.Text `json:"name"`
		Was     display.Text `json:"was"`
		Service display.Text `json:"service"`
	}{c.dryRun, display.Text(name), display.Text(before.Service), display.Text(service)}, func(w io.Writer) { fmt.Fprintf(w, "%s %s.\n", done, what) })
}
