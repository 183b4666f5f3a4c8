package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/routes"
	"github.com/oncemill/oncemill/internal/tables"
)

// routeOptions are the flags that both route commands have.
type routeOptions struct {
	consumerDBs, ignoreGroups []string
	since                     span
}

func (a *app) routesCommand() *cobra.Command {
	var o routeOptions
	cmd := &cobra.Command{
		Use:   "routes",
		Short: "Show each topic's broker, and whether the broker that it has left is drained",
		Long: `Show the broker that each topic is sent to. For a topic that has moved, also ask
the previous broker whether it is drained. That needs the brokers' configuration.`,
		Example: `  oncemill routes -c shop.yaml
  oncemill routes switch orders kafka -c shop.yaml`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.listRoutes(ctx, o) }),
	}
	f := cmd.PersistentFlags()
	f.StringArrayVar(&o.consumerDBs, "consumer-db", nil, "also check the consumers in the database at `URL`; repeat it for more")
	f.StringArrayVar(&o.ignoreGroups, "ignore-group", nil, "leave out a consumer `GROUP`, such as a retired one; repeat it for more")
	f.Var(&o.since, "since", "look only this far back in the sent log, to pass over a message that is lost for good")
	cmd.AddCommand(a.routesSwitchCommand(&o))
	return cmd
}

// openSite leaves out the brokers if none is configured.
func (a *app) openSite(ctx context.Context, o routeOptions, mode access) (site routes.Site, _ error) {
	st, err := a.openStore(ctx, mode, nil)
	if err != nil {
		return site, err
	}
	others, err := a.openOthers(ctx, o.consumerDBs)
	if err != nil {
		return site, err
	}
	site.Producer, site.IgnoreGroups, site.Since = engine.Of(st), o.ignoreGroups, time.Duration(o.since)
	for _, other := range others {
		site.Consumers = append(site.Consumers, engine.Of(other))
	}
	if a.hasBroker() {
		site.Brokers, err = a.openBrokers(ctx)
	}
	return site, err
}

type routeRow struct {
	Topic      display.Text `json:"topic"`
	Broker     display.Text `json:"broker"`
	MovingTo   display.Text `json:"movingTo,omitempty"`
	Previous   display.Text `json:"previous,omitempty"`
	SwitchedAt time.Time    `json:"switchedAt,omitzero"`
	// PreviousState is a [routes.State], or "unknown". Detail says why it is not drained.
	PreviousState routes.State `json:"previousState,omitempty"`
	Detail        display.Text `json:"detail,omitempty"`
}

func (a *app) listRoutes(ctx context.Context, o routeOptions) error {
	site, err := a.openSite(ctx, o, reading)
	if err != nil {
		return err
	}
	stored, err := site.Producer.Tables().Routes.All(ctx)
	if err != nil {
		return err
	}
	rows := make([]routeRow, len(stored))
	for i, r := range stored {
		rows[i] = routeRow{
			Topic: display.Text(r.Topic), Broker: display.Text(r.Broker), MovingTo: display.Text(r.MovingTo),
			Previous: display.Text(r.Previous), SwitchedAt: r.SwitchedAt,
		}
		if r.Previous != "" {
			rows[i].PreviousState, rows[i].Detail = previousState(ctx, site, r)
		}
	}
	if len(rows) == 0 {
		a.note("No topic has a route yet. A relay stores one before the topic's first message.")
	}
	return errors.Join(ctx.Err(), a.print(map[string]any{"routes": rows}, func(w io.Writer) { printRoutes(w, rows) }))
}

func previousState(ctx context.Context, site routes.Site, r tables.Route) (routes.State, display.Text) {
	if site.Brokers[r.Previous] == nil {
		return "unknown", "it is not in this configuration"
	}
	groups, err := site.Previous(ctx, r)
	if err != nil {
		return "unknown", display.Text(rewordedError{err}.Error())
	}
	if detail := routes.Describe(groups, routes.NotDrained); detail != "" {
		return routes.NotDrained, display.Text(detail)
	}
	if detail := routes.Describe(groups, routes.Empty); detail != "" {
		return routes.Empty, display.Text(detail + ", but may still hold messages: pass --consumer-db to be sure")
	}
	return routes.Drained, ""
}

func printRoutes(w io.Writer, rows []routeRow) {
	if len(rows) == 0 {
		return
	}
	columns(w, func(w io.Writer) {
		fmt.Fprintln(w, "TOPIC\tBROKER\tSINCE (UTC)\tPREVIOUS BROKER")
		for _, r := range rows {
			broker, since, previous := r.Broker.String(), "-", "-"
			if r.MovingTo != "" {
				broker += fmt.Sprintf(", paused on its way to %s", r.MovingTo)
			}
			if r.Previous != "" {
				since, previous = r.SwitchedAt.Format(time.DateTime), fmt.Sprintf("%s is %s", r.Previous, r.PreviousState)
			}
			if r.Detail != "" {
				previous += ": " + r.Detail.String()
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", r.Topic, broker, since, previous)
		}
	})
}
