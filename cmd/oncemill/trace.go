package main

import (
	"context"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
)

func (a *app) traceCommand() *cobra.Command {
	var quoted bool
	cmd := &cobra.Command{
		Use:   "trace BIZID",
		Short: "Show what happened to one bizId",
		Long: `Show a bizId's outbox rows, its waiting messages, its dead letters, its leases and
its record for each consumer, across shards and the archive, oldest first.
Times are UTC.

An outbox row is deleted once the broker has it, so a message that is with the
broker shows nowhere. With nothing to show, the exit code is 4.`,
		Example: `  oncemill trace order-1042
  oncemill trace -- -17
  oncemill trace --quoted '"caf\xe9\x00"'`,
		Args: oneArgument("BIZID"),
		RunE: a.action(func(ctx context.Context, args []string) (err error) {
			id := args[0]
			if quoted {
				if id, err = strconv.Unquote(id); err != nil {
					return usagef("--quoted needs the id in double quotes, as oncemill shows it")
				}
			}
			return a.trace(ctx, id)
		}),
	}
	cmd.Flags().BoolVar(&quoted, "quoted", false, "BIZID is in double quotes with escapes, as oncemill shows an id that is not plain text")
	return cmd
}

func (a *app) trace(ctx context.Context, id string) error {
	if err := inspect.CheckBizID(id); err != nil {
		return usagef("%w", err)
	}
	view, err := a.openView(ctx, reading)
	if err != nil {
		return err
	}
	trace, err := view.Trace(ctx, id)
	if err != nil {
		return err
	}
	err = a.print(trace, func(w io.Writer) {
		for _, e := range trace.Events {
			writeEvent(w, e)
		}
	})
	a.noteUnread(trace.Unread)
	if trace.Truncated {
		a.note("There is more: a trace takes at most %d rows from each table.", inspect.MaxEvents)
	}
	if len(trace.Events) == 0 && err == nil {
		return exitf(exitNotFound, "this database holds nothing for %s\n"+
			"The message may be with the broker, never sent, pruned, or in another database. Ids are compared byte for byte.", display.Text(id))
	}
	return err
}

func writeEvent(w io.Writer, e inspect.Event) {
	state := string(e.State)
	if e.Ref.ID != 0 {
		state += " " + e.Ref.String()
	}
	fmt.Fprintf(w, "%s  %s: %s\n", inspect.Stamp(e.Time), state, e.State.Meaning())
	for _, fact := range e.Facts() {
		fmt.Fprintf(w, "    %-12s %s\n", fact.Name, fact.Value)
	}
	if e.Error != "" {
		fmt.Fprintf(w, "    %-12s %s\n", "error", e.Error.Summary(300))
	}
}
