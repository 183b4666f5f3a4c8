package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/reconcile"
)

type reconcileFlags struct {
	topic, csv             string
	consumerDBs, consumers []string
	since, every           span
	grace                  spanOrNone
	resend, yes, dismiss   bool
}

// spanOrNone is a [span] that may also be 0.
type spanOrNone struct{ span }

func (s *spanOrNone) Set(text string) error {
	if d, err := time.ParseDuration(text); err == nil && d == 0 {
		s.span = 0
		return nil
	}
	return s.span.Set(text)
}

func (a *app) reconcileCommand() *cobra.Command {
	o := reconcileFlags{since: span(24 * time.Hour), grace: spanOrNone{span(5 * time.Minute)}}
	cmd := &cobra.Command{
		Use:   "reconcile --topic TOPIC",
		Short: "Check that every message that was sent has reached each consumer",
		Long: `Compare the sent log in --db with what each consumer of a topic has stored, and list
the messages of which a consumer has no trace. --resend sends those again.

It exits with 5 if any is missing, also after sending it again: run it once more to see
that it has arrived. Otherwise it exits with 1 if a consumer cannot be reconciled.`,
		Example: `  oncemill reconcile --topic orders
  oncemill reconcile --topic orders --consumer-db mysql://app@localhost/stock --csv missing.csv
  oncemill reconcile --topic orders --resend
  oncemill reconcile --every 10m`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.reconcile(ctx, o) }),
	}
	f := cmd.Flags()
	f.StringVar(&o.topic, "topic", "", "the `TOPIC` to check")
	f.StringArrayVar(&o.consumerDBs, "consumer-db", nil, "the `URL` of a database with consumers, in place of --db; may be repeated")
	f.StringArrayVar(&o.consumers, "consumer", nil, "check only the consumer of this `NAME`; may be repeated")
	f.Var(&o.since, "since", "how far back to check")
	f.Var(&o.grace, "grace", "how long a message may be on its way, or 0")
	f.BoolVar(&o.resend, "resend", false, "put the missing messages back into the outbox")
	f.BoolVarP(&o.yes, "yes", "y", false, "do not ask for confirmation")
	f.BoolVar(&o.dismiss, "dismiss", false, "forget what earlier runs found on the topic, such as a loss that has left the log")
	f.StringVar(&o.csv, "csv", "", "write all the missing messages to `FILE`, for a spreadsheet")
	f.Var(&o.every, "every", "repeat at this interval until a signal, by default for all topics")
	_ = cmd.MarkFlagFilename("csv", "csv")
	return cmd
}

func (o reconcileFlags) validate() error {
	switch {
	case o.topic == "" && o.every == 0:
		return usagef("reconcile needs --topic")
	case len(o.topic) > oncemill.MaxTopicBytes:
		return usagef("--topic is over %d bytes", oncemill.MaxTopicBytes)
	case slices.Contains(o.consumerDBs, "") || slices.Contains(o.consumers, ""):
		return usagef("--consumer-db or --consumer is empty")
	case o.every != 0 && o.grace.span >= o.since:
		return usagef("--grace must be shorter than --since, or no message could be found missing")
	case o.every != 0 && time.Duration(o.every) < time.Second:
		return usagef("--every must be at least 1s")
	case o.every != 0 && (o.csv != "" || o.dismiss):
		return usagef("--csv and --dismiss are for a single run, and do not go with --every")
	case o.every != 0 && o.resend && !o.yes:
		return usagef("with --every nobody is asked, so --resend needs --yes")
	}
	return nil
}

// reconciling is one run of the command.
type reconciling struct {
	*app
	reconcileFlags
	producer *engine.Engine
	stores   []*engine.Engine
}

func (a *app) reconcile(ctx context.Context, o reconcileFlags) error {
	if err := o.validate(); err != nil {
		return err
	}
	r := reconciling{app: a, reconcileFlags: o}
	if err := r.open(ctx); err != nil {
		return err
	}
	req := reconcile.Request{Topic: o.topic, Consumers: o.consumers, Dismiss: o.dismiss, Grace: time.Duration(o.grace.span)}
	if o.every == 0 {
		return r.once(ctx, req)
	}
	req.Resend = o.resend
	a.log.InfoContext(ctx, "reconciling started", "every", o.every.String())
	return reconcile.Watch(ctx, r.producer, r.stores, reconcile.Job{Request: req, Since: time.Duration(o.since), Interval: time.Duration(o.every)})
}

func (r *reconciling) open(ctx context.Context) error {
	st, err := r.openStore(ctx, writing, nil)
	if _, coded := errors.AsType[*exitError](err); err != nil && !coded && !r.resend && !r.dismiss && r.every == 0 {
		st, err = r.openStore(ctx, reading, nil) // as on a replica, where only the storing of the result is lost
	}
	if err != nil {
		return err
	}
	r.producer = engine.Of(st)
	opened := map[string]*engine.Engine{r.settings.DatabaseURL: r.producer}
	for i, rawURL := range r.consumerDBs {
		if rawURL = strings.TrimSpace(rawURL); opened[rawURL] == nil {
			if st, err = r.openStoreAt(ctx, rawURL, reading, nil); err != nil {
				return fmt.Errorf("--consumer-db number %d: %w", i+1, err)
			}
			opened[rawURL] = engine.Of(st)
		}
		r.stores = append(r.stores, opened[rawURL])
	}
	return nil
}

func (r *reconciling) once(ctx context.Context, req reconcile.Request) error {
	now, err := r.producer.Now(ctx)
	if err != nil {
		return err
	}
	req.From, req.To = now.Add(-time.Duration(r.since)), now
	list, err := newMissingList(r.csv)
	if err != nil {
		return err
	}
	req.OnMissing = list.add
	report, err := r.pass(ctx, "checking", req)
	if err = cmp.Or(err, list.close()); err != nil {
		return err
	}
	if report.NotStored != nil {
		r.note("The result is not stored for the console and the metrics: %s", hanging(display.Text(report.NotStored.Error()), "  "))
	}
	result := reconcileResultOf(report, list)
	if !r.flags.json {
		result.writeFindings(r.out)
	}
	var resendErr error
	if r.resend && report.Missing > 0 {
		resendErr = r.sendAgain(ctx, req, report, &result)
	}
	err = r.print(result, func(w io.Writer) { result.writeResending(w) })
	return cmp.Or(resendErr, outcomeOf(report, result.Resent), err)
}

func (r *reconciling) pass(ctx context.Context, what string, req reconcile.Request) (reconcile.Report, error) {
	if r.errTerminal && !r.flags.json {
		total, err := r.producer.Tables().Sent.CountBetween(ctx, req.Topic, req.From, req.To)
		if err != nil {
			return reconcile.Report{}, err
		}
		advance, done := r.progress(what, total)
		defer done()
		req.Progress = advance
	}
	report, err := reconcile.Run(ctx, r.producer, r.stores, req)
	if errors.Is(err, reconcile.ErrNoConsumer) {
		err = exitf(exitNotFound, "%w", err)
	}
	return report, err
}

// sendAgain checks once more as it sends, so it leaves out whatever has arrived while the question was open.
func (r *reconciling) sendAgain(ctx context.Context, req reconcile.Request, found reconcile.Report, result *reconcileResult) error {
	sendable := found.Missing
	for _, n := range found.Hindered {
		sendable -= n
	}
	if sendable == 0 {
		return nil
	}
	result.AlsoSeenBy = readersOf(found)
	if !r.flags.json {
		result.writeAudience(r.err)
	}
	question := fmt.Sprintf("Really send %s again?", display.Count(sendable, "message"))
	if !r.yes && !r.inTerminal {
		return usagef("%s\nThere is no terminal to ask: pass --yes.", question)
	}
	if err := r.confirm(ctx, consent{yes: r.yes}, question); err != nil {
		return err
	}
	now, err := r.producer.Now(ctx)
	if err != nil {
		return err
	}
	// The grace ends where it did, so that no message is sent that the person has not seen.
	req.Resend, req.OnMissing, req.Grace = true, nil, req.Grace+max(now.Sub(found.CheckedAt), 0)
	sent, err := r.pass(ctx, "sending", req)
	result.Resent, result.NotResent = sent.Resent, hindrancesOf(sent)
	return err
}

func outcomeOf(report reconcile.Report, resent int64) error {
	switch {
	case resent > 0:
		return exitf(exitUnhealthy, "found %s missing: once a relay has sent them again, run this once more", display.Count(report.Missing, "message"))
	case report.Missing > 0:
		return exitf(exitUnhealthy, "found %s missing", display.Count(report.Missing, "message"))
	case slices.ContainsFunc(report.Consumers, func(c reconcile.Consumer) bool { return c.Unreconcilable != "" }):
		return errors.New("not every consumer could be checked: to leave out one that cannot be reconciled, name the others with --consumer")
	}
	return nil
}
