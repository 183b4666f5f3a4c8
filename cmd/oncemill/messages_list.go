package main

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/tables"
)

const maxPage = 1000

func (a *app) listCommand(k messageKind, cmd *cobra.Command) *cobra.Command {
	var filter tables.Filter
	var after string
	var limit int
	cmd.Use, cmd.Args = "list", cobra.NoArgs
	cmd.RunE = a.action(func(ctx context.Context, _ []string) (err error) {
		if limit < 1 || limit > maxPage {
			return usagef("--limit is %d, and must be from 1 to %d", limit, maxPage)
		}
		if after != "" {
			if filter.After, err = k.parseRef(after); err != nil {
				return err
			}
		}
		return a.listMessages(ctx, k, filter, limit)
	})
	k.addFilterFlags(cmd, &filter)
	f := cmd.Flags()
	f.IntVar(&limit, "limit", 50, "the `NUMBER` on a page, up to 1000")
	f.StringVar(&after, "after", "", "start after `REF`, the last of the page before")
	f.BoolVar(&filter.NewestFirst, "newest", false, "newest first")
	return cmd
}

func (a *app) listMessages(ctx context.Context, k messageKind, filter tables.Filter, limit int) error {
	view, err := a.openView(ctx, reading)
	if err != nil {
		return err
	}
	page, err := view.List(ctx, filter, limit)
	if err != nil {
		return err
	}
	err = a.print(page, func(w io.Writer) { k.write(w, page.Messages) })
	if len(page.Messages) == 0 {
		a.note("No %s matches.", k.noun)
	} else if page.Next.ID != 0 {
		a.note("There are more: add --after %s.", page.Next)
	}
	return err
}
