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
		Short: "Count the outbox, the waiting messages, the dead letters and the records",
		Long: `Count the outbox, and each consumer's waiting messages, held leases, dead letters
and records. The counts are exact, so it reads every record unless --backlog is given.`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.stats(ctx, backlogOnly) }),
	}
	cmd.Flags().BoolVar(&backlogOnly, "backlog", false, "leave out the records")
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
		waits, err := view.Waits(ctx)
		if err != nil {
			return err
		}
		defer a.noteUnread(waits.Unread)
		return a.print(struct {
			inspect.Backlog
			Waiting inspect.Waits `json:"waiting"`
		}{backlog, waits}, func(w io.Writer) {
			writeBacklog(w, backlog)
			writeWaitTotals(w, waits)
			writeWaitsByConsumer(w, waits)
		})
	}
	s, err := view.Stats(ctx)
	if err != nil {
		return err
	}
	defer a.noteUnread(s.Waiting.Unread)
	return a.print(s, func(w io.Writer) {
		writeBacklog(w, s.Backlog)
		fmt.Fprintf(w, "records       %s in %s, %s archived\n", display.Number(s.Records), display.Count(int64(s.Shards), "shard"), display.Number(s.Archived))
		writeWaitTotals(w, s.Waiting)
		if len(s.Consumers) > 0 {
			columns(w, func(w io.Writer) {
				fmt.Fprintln(w, "\nCONSUMER\tRECORDS\tDEAD LETTERS")
				for _, c := range s.Consumers {
					fmt.Fprintf(w, "%s\t%s\t%s\n", c.Name, display.Number(c.Records), display.Number(c.DeadLetters))
				}
			})
		}
		writeWaitsByConsumer(w, s.Waiting)
	})
}

func writeWaitTotals(w io.Writer, waits inspect.Waits) {
	fmt.Fprintf(w, "waiting       %s, of which %s behind another\n", display.Number(waits.Messages), display.Number(waits.Behind))
	fmt.Fprintf(w, "leases held   %s\n", display.Number(waits.LeasesHeld))
}

func writeWaitsByConsumer(w io.Writer, waits inspect.Waits) {
	if len(waits.Consumers) == 0 {
		return
	}
	columns(w, func(w io.Writer) {
		fmt.Fprintln(w, "\nCONSUMER\tWAITING\tBEHIND\tOLDEST\tOVERDUE\tHELD KEYS\tLEASES HELD")
		for _, c := range waits.Consumers {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", c.Name, display.Number(c.Messages), display.Number(c.Behind),
				c.Oldest(), c.Overdue(), display.Number(c.HeldKeys), display.Number(c.LeasesHeld))
		}
	})
}

func (a *app) noteUnread(parts []string) {
	for _, part := range parts {
		a.note("The %s are left out, because this user may not read them.", part)
	}
}

func writeBacklog(w io.Writer, b inspect.Backlog) {
	fmt.Fprintf(w, "outbox        %s pending, %s delayed, %s parked\n", display.Number(b.Pending), display.Number(b.Delayed), display.Number(b.Parked))
	fmt.Fprintf(w, "outbox lag    %s\n", b.Lag())
	fmt.Fprintf(w, "dead letters  %s\n", display.Number(b.DeadLetters))
}
