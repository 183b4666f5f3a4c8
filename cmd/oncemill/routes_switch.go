package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/routes"
)

type switchResult struct {
	DryRun bool         `json:"dryRun"`
	Topic  display.Text `json:"topic"`
	From   display.Text `json:"from"`
	To     display.Text `json:"to"`
	Forced bool         `json:"forced"`
}

func (a *app) routesSwitchCommand(o *routeOptions) *cobra.Command {
	var c consent
	m := routes.Move{MaxPause: time.Minute}
	cmd := &cobra.Command{
		Use:   "switch TOPIC BROKER",
		Short: "Send a topic to another broker from now on, keeping each key's order",
		Long: `Send a topic to another broker from now on. Its consumers must read both already.

The topic is paused in the outbox until every consumer group has taken all that
the old broker has, so no message overtakes another. Producers carry on meanwhile.
If that takes too long, or this command is stopped, the topic stays on the old broker.`,
		Example: `  oncemill routes switch orders kafka -c shop.yaml --dry-run
  oncemill routes switch orders kafka -c shop.yaml --consumer-db mysql://ops@db2/stock --yes`,
		Args: twoArguments("TOPIC", "BROKER"),
		RunE: a.action(func(ctx context.Context, args []string) (err error) {
			if !a.hasBroker() {
				return usagef("a switch asks both brokers: give a --config file that names them")
			}
			m.Topic, m.To = args[0], args[1]
			if m.Site, err = a.openSite(ctx, *o, c.access()); err != nil {
				return err
			}
			return a.switchRoute(ctx, c, m)
		}),
	}
	f := cmd.Flags()
	f.Var((*span)(&m.MaxPause), "max-pause", "how long the topic may wait for the old broker to drain")
	f.Var((*span)(&m.Settle), "settle", "take a group that cannot be checked as drained, once its queue has been empty this long")
	f.BoolVar(&m.Force, "force", false, "ask the old broker nothing, and give up order; for a broker that is gone")
	c.addFlags(cmd)
	return cmd
}

func (a *app) switchRoute(ctx context.Context, c consent, m routes.Move) error {
	var notedAt time.Time
	m.Progress = func(waitingFor string) {
		if time.Since(notedAt) > 2*time.Second {
			notedAt = time.Now()
			a.note("Waiting: %s.", display.Text(waitingFor))
		}
	}
	plan, err := routes.Prepare(ctx, m)
	if errors.Is(err, routes.ErrUnknown) {
		return exitf(exitNotFound, "%w", err)
	} else if err != nil {
		return rewordedError{err}
	}
	r := switchResult{DryRun: c.dryRun, Topic: display.Text(m.Topic), From: display.Text(plan.From), To: display.Text(m.To), Forced: m.Force}
	if plan.From == m.To {
		return a.print(r, func(w io.Writer) { fmt.Fprintf(w, "%s goes to %s already.\n", r.Topic, r.To) })
	}
	for _, g := range plan.Groups {
		a.note("On %s, the group %s.", r.From, g)
	}
	if slices.ContainsFunc(plan.Groups, func(g routes.Group) bool { return !g.Exact }) {
		a.note("%s may have groups of other programs that it does not list. They are not waited for.", r.From)
	}
	if c.dryRun {
		return a.print(r, func(w io.Writer) { fmt.Fprintf(w, "Would move %s from %s to %s.\n", r.Topic, r.From, r.To) })
	}
	question := fmt.Sprintf("Pause %s for up to %s, and move it from %s to %s?", r.Topic, m.MaxPause, r.From, r.To)
	if m.Force {
		question = fmt.Sprintf("Move %s to %s at once? New messages may overtake those that %s still has.", r.Topic, r.To, r.From)
	}
	if err := a.confirm(ctx, c, question); err != nil {
		return err
	}
	if err := plan.Run(ctx); err != nil {
		return rewordedError{err}
	}
	return a.print(r, func(w io.Writer) {
		if m.Force {
			fmt.Fprintf(w, "%s now goes to %s. Run oncemill reconcile --resend for what %s did not deliver.\n", r.Topic, r.To, r.From)
		} else {
			fmt.Fprintf(w, "%s now goes to %s, and %s is drained.\n", r.Topic, r.To, r.From)
		}
	})
}
