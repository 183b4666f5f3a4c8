package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
)

func (a *app) statsCommand() *cobra.Command {
	var backlogOnly bool
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Count the outbox, the dead letters and the records",
		Long: `Count the outbox, the dead letters, and the records of each consumer. The counts
are exact, so it reads every record unless --backlog is given.`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.stats(ctx, backlogOnly) }),
	}
	cmd.Flags().BoolVar(&backlogOnly, "backlog", false, "count only the outbox and the dead letters")
	return cmd
}

func (a *app) stats(ctx context.Context, backlogOnly bool) error {
	view, err := a.openView(ctx, reading)
	if err != nil {
		return err
	}
	if backlogOnly {
		backlog, err := view.Backlog(ctx)
		if err != nil {
			return err
		}
		return a.print(backlog, func(w io.Writer) { writeBacklog(w, backlog) })
	}
	s, err := view.Stats(ctx)
	if err != nil {
		return err
	}
	return a.print(s, func(w io.Writer) {
		writeBacklog(w, s.Backlog)
		fmt.Fprintf(w, "records       %s in %s, %s archived\n", display.Number(s.Records), display.Count(int64(s.Shards), "shard"), display.Number(s.Archived))
		if len(s.Consumers) == 0 {
			return
		}
		columns(w, func(w io.Writer) {
			fmt.Fprintln(w, "\nCONSUMER\tRECORDS\tDEAD LETTERS")
			for _, c := range s.Consumers {
				fmt.Fprintf(w, "%s\t%s\t%s\n", c.Name, display.Number(c.Records), display.Number(c.DeadLetters))
			}
		})
	})
}

func writeBacklog(w io.Writer, b inspect.Backlog) {
	fmt.Fprintf(w, "outbox        %s pending, %s delayed, %s parked\n", display.Number(b.Pending), display.Number(b.Delayed), display.Number(b.Parked))
	fmt.Fprintf(w, "outbox lag    %s\n", b.Lag())
	fmt.Fprintf(w, "dead letters  %s\n", display.Number(b.DeadLetters))
}
