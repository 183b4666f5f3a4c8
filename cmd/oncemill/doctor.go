package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/doctor"
)

type doctorFlags struct {
	table, idColumn string
	maxLag, timeout span
	consumerDBs     []string
}

func (a *app) doctorCommand() *cobra.Command {
	o := doctorFlags{maxLag: span(doctor.DefaultMaxLag), timeout: span(time.Minute)}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Look for what could lose, double or stall a message",
		Long: `Check the database, the broker, the schema, the unique keys, the collation, the
table engine, the server's settings, the user's rights, long transactions, the
outbox, the last reconciliations, the consumers, whether sent messages reach them,
their waiting messages and leases, and crash loops. On Kafka it also checks each
topic's replicas. It only reads, and each finding says how to fix it. It exits
with 5 if any check fails.

With --table it explains what a hand-made idempotency table can lose.`,
		Example: `  oncemill doctor --config oncemill.yaml
  oncemill doctor --table processed_messages --id-column message_id`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.doctor(ctx, o) }),
	}
	f := cmd.Flags()
	f.StringVar(&o.table, "table", "", "examine the hand-made table `NAME` instead of oncemill's own")
	f.StringVar(&o.idColumn, "id-column", "", "with --table, the `COLUMN` of ids (default biz_id)")
	f.Var(&o.maxLag, "max-lag", "how long a message may wait, for the relay or for a consumer")
	f.StringArrayVar(&o.consumerDBs, "consumer-db", nil, "also check the database at `URL`, and its consumers against this one's sent log; repeat it for more")
	f.Var(&o.timeout, "timeout", "how long the database's checks may take, and the broker's")
	return cmd
}

func (a *app) doctor(ctx context.Context, o doctorFlags) error {
	if o.idColumn != "" && o.table == "" {
		return usagef("--id-column goes with --table")
	}
	var report doctor.Report
	if err := a.checkDatabase(ctx, o, &report); err != nil {
		return err
	}
	if o.table == "" {
		a.checkBroker(ctx, o, &report)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := a.print(report, func(w io.Writer) {
		const indent = "                    "
		for _, f := range report.Findings {
			if f.Database != "" {
				f.Detail = "in " + f.Database + ": " + f.Detail
			}
			fmt.Fprintf(w, "%-4s  %-12s  %s\n", f.Level, f.Check, hanging(f.Detail, indent))
			if f.Fix != "" {
				fmt.Fprintf(w, "%sfix: %s\n", indent, hanging(f.Fix, indent))
			}
		}
	})
	if faults := report.Count(doctor.Fail); faults > 0 && err == nil {
		return exitf(exitUnhealthy, "doctor found %s", display.Count(faults, "fault"))
	}
	return err
}

func (a *app) checkDatabase(ctx context.Context, o doctorFlags, report *doctor.Report) error {
	limited, cancel := context.WithTimeout(ctx, time.Duration(o.timeout))
	defer cancel()
	db, err := a.connect(limited, a.settings.DatabaseURL, reading)
	if exitCode(ctx, err) == exitUsage {
		return err
	} else if err != nil {
		report.Add(doctor.Fail, "database", err.Error(), "see that the server is up, and check the URL's address, user, password and database")
		return nil
	}
	report.Add(doctor.OK, "database", db.admin().Kind()+" answers", "")
	target := doctor.Database{
		Database: db.admin(), Prefix: a.settings.TablePrefix, Shards: a.settings.Shards, MaxLag: time.Duration(o.maxLag),
	}
	if o.table != "" {
		report.ExistingTable(limited, target, o.table, o.idColumn)
		return nil
	}
	others, err := a.openOthers(limited, o.consumerDBs)
	if exitCode(ctx, err) == exitUsage {
		return err
	} else if err != nil {
		report.Add(doctor.Fail, "database", err.Error(), "see that the server is up, and check the URL's address, user, password and database")
	}
	for _, label := range slices.Sorted(maps.Keys(others)) {
		target.Others = append(target.Others, doctor.Source{Label: label, Engine: engine.Of(others[label])})
	}
	report.Store(limited, target)
	return nil
}

func (a *app) checkBroker(ctx context.Context, o doctorFlags, report *doctor.Report) {
	if !a.hasBroker() {
		report.Add(doctor.Warn, "broker", "not checked, because none outside this process is named", howToNameABroker)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(a.settings.Brokers)) {
		a.checkNamedBroker(ctx, name, o, report)
	}
}

func (a *app) checkNamedBroker(ctx context.Context, name string, o doctorFlags, report *doctor.Report) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(o.timeout))
	defer cancel()
	broker, err := a.openBroker(ctx, name)
	if err != nil {
		report.Add(doctor.Fail, "broker", err.Error(), "see that the broker is up, and check its URL, credentials and TLS settings")
		return
	}
	report.Add(doctor.OK, "broker", broker.Config().String()+" answers", "")
	inspector, ok := driver.ConnOf(broker).(driver.Inspector)
	if !ok {
		return
	}
	// Warnings, because a shared broker also has topics that are not ours.
	findings, err := inspector.Inspect(ctx)
	for _, f := range findings {
		report.Add(doctor.Warn, f.Check, f.Detail, f.Fix)
	}
	if err != nil {
		report.Add(doctor.Warn, "broker", "its settings could not be checked: "+err.Error(), "see that this user may describe the cluster and its topics")
	}
}
