package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/tables"
)

const maxPage = 1000

func (a *app) deadListCommand() *cobra.Command {
	var filter tables.Filter
	var after string
	var limit int
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List parked outbox rows, then dead letters",
		Example: `  oncemill dead list --consumer deduct-stock --error timeout
  oncemill dead list --limit 200 --after d200`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) (err error) {
			if limit < 1 || limit > maxPage {
				return usagef("--limit is %d, and must be from 1 to %d", limit, maxPage)
			}
			if after != "" {
				if filter.After, err = parseRef(after); err != nil {
					return err
				}
			}
			return a.listDead(ctx, filter, limit)
		}),
	}
	addFilterFlags(cmd, &filter)
	f := cmd.Flags()
	f.IntVar(&limit, "limit", 50, "the `NUMBER` on a page, up to 1000")
	f.StringVar(&after, "after", "", "start after `REF`, the last of the page before")
	f.BoolVar(&filter.NewestFirst, "newest", false, "newest first")
	return cmd
}

func (a *app) listDead(ctx context.Context, filter tables.Filter, limit int) error {
	view, err := a.openView(ctx, reading)
	if err != nil {
		return err
	}
	page, err := view.List(ctx, filter, limit)
	if err != nil {
		return err
	}
	err = a.print(page, func(w io.Writer) { writeParked(w, page.Messages) })
	if len(page.Messages) == 0 {
		a.note("No dead letter or parked row matches.")
	} else if page.Next.ID != 0 {
		a.note("There are more: add --after %s.", page.Next)
	}
	return err
}

func writeParked(w io.Writer, messages []inspect.Parked) {
	if len(messages) == 0 {
		return
	}
	columns(w, func(w io.Writer) {
		fmt.Fprintln(w, "REF\tSTATE\tPARKED (UTC)\tCONSUMER\tTOPIC\tBIZID\tATTEMPTS\tERROR")
		for _, p := range messages {
			consumer := p.Consumer.String()
			if p.Ref.Source == tables.FromOutbox {
				consumer = "-"
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\n",
				p.Ref, p.State(), p.ParkedAt.Format(time.DateTime), consumer, p.Topic, p.BizID, p.Attempts, p.Error.Summary(60))
		}
	})
}
