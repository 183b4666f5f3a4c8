package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
)

type traceOptions struct {
	quoted bool
	depth  int
	// dbs begins with the first database, if the command line names it.
	dbs, consumerDBs, consumerPrefixes []string
}

// tracePatience is how long one database may hold up the others. It allows for a scan of a large outbox.
const tracePatience = time.Minute

func (a *app) traceCommand() *cobra.Command {
	var o traceOptions
	cmd := &cobra.Command{
		Use:   "trace BIZID",
		Short: "Show what happened to one bizId",
		Long: `Show one timeline of a bizId across services: when its message was written and
sent, each consumer's failed attempts, who replayed or discarded it, and whether
it is applied, waiting or dead. It follows the messages that those handlers sent.
A summary then lists each message with its consumers. Times are UTC.

With nothing to show, the exit code is 4. If a database cannot be read, the rest
is still shown, and the exit code is 3 or 1.`,
		Example: `  oncemill trace order-1042
  oncemill trace order-1042 --consumer-db postgres://ops@db2/stock --consumer-db mysql://ops@db3/mail
  oncemill trace -- -17
  oncemill trace --quoted '"caf\xe9\x00"'`,
		Args: oneArgument("BIZID"),
		PreRunE: func(*cobra.Command, []string) error {
			for flag, values := range map[string][]string{"db": o.dbs, "consumer-db": o.consumerDBs} {
				for _, value := range values {
					if strings.TrimSpace(value) == "" {
						return fmt.Errorf("--%s is empty", flag)
					}
				}
			}
			if len(o.dbs) > 0 {
				a.flags.db = o.dbs[0]
			}
			return nil
		},
		RunE: a.action(func(ctx context.Context, args []string) (err error) {
			id := args[0]
			if o.quoted {
				if id, err = strconv.Unquote(id); err != nil {
					return usagef("--quoted needs the id in double quotes, as oncemill shows it")
				}
			}
			return a.trace(ctx, id, o)
		}),
	}
	f := cmd.Flags()
	f.BoolVar(&o.quoted, "quoted", false, "BIZID is in double quotes with escapes, as oncemill shows an id that is not plain text")
	f.IntVar(&o.depth, "depth", inspect.DefaultDepth, "follow handlers' outputs with other ids for `N` steps")
	f.StringArrayVar(&o.dbs, "db", nil, "the database `URL` (ONCEMILL_DATABASE_URL); a further one is a --consumer-db")
	f.StringArrayVar(&o.consumerDBs, "consumer-db", nil, "also look in the database at `URL`; repeat it for more")
	f.StringArrayVar(&o.consumerPrefixes, "consumer-prefix", nil, "also look in the first database's tables with this `PREFIX`; repeat it for more")
	return cmd
}

func (a *app) trace(ctx context.Context, id string, o traceOptions) error {
	if err := inspect.CheckBizID(id); err != nil {
		return usagef("%w", err)
	}
	if err := inspect.CheckDepth(o.depth); err != nil {
		return usagef("--depth: %w", err)
	}
	sources, err := a.traceSources(ctx, o)
	if err != nil {
		return err
	}
	trace, err := inspect.TraceAcross(ctx, sources, id, inspect.TraceOptions{Depth: o.depth, Patience: tracePatience})
	if err != nil && len(sources) == 1 {
		return err
	}
	if err := a.print(trace, func(w io.Writer) { writeTrace(w, trace) }); err != nil {
		return err
	}
	a.noteBounds(trace)
	if err := unreadDatabases(ctx, trace, sources); err != nil {
		return err
	}
	if len(trace.Timeline) == 0 {
		return notTraced(trace)
	}
	return nil
}

func writeTrace(w io.Writer, trace inspect.Trace) {
	for _, e := range trace.Timeline {
		writeEvent(w, e)
	}
	for _, j := range trace.Messages {
		fmt.Fprintf(w, "\n%s", j.BizID)
		if j.Topic != "" {
			fmt.Fprintf(w, " on %s", j.Topic)
		}
		fmt.Fprintf(w, ": %s\n", j.Sending())
		columns(w, func(w io.Writer) {
			for _, o := range j.Consumers {
				name := o.Consumer.String()
				if o.Database != "" {
					name += " in " + o.Database.String()
				}
				fmt.Fprintf(w, "    %s\t%s%s\n", name, o.State.Words(), o.Remark())
			}
		})
	}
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

// noteBounds says what the trace leaves out.
func (a *app) noteBounds(trace inspect.Trace) {
	for _, db := range trace.Databases {
		for _, note := range db.Notes() {
			if len(trace.Databases) > 1 {
				note = db.Label.String() + ": " + note
			}
			a.note("%s", note)
		}
	}
	if trace.Truncated {
		a.note("There is more: a trace takes at most %d rows from each table.", inspect.MaxEvents)
	}
	if trace.MoreOutputs {
		a.note("There are more outputs: this trace follows up to %d of them, to a depth of %d. Raise --depth, or trace an output's own id.",
			inspect.MaxOutputs, trace.Depth)
	}
}

// unreadDatabases is an error, because a script must not take part of an answer for the whole.
func unreadDatabases(ctx context.Context, trace inspect.Trace, sources []inspect.Source) error {
	code, lines := exitUnreachable, ""
	for i, db := range trace.Databases {
		if db.Error == "" {
			continue
		}
		lines += fmt.Sprintf("\n%s: %s", db.Label, string(db.Error))
		if err := sources[i].Err; err != nil && exitCode(ctx, err) != exitUnreachable {
			code = exitFailed
		}
	}
	if lines == "" {
		return nil
	}
	return exitf(code, "the trace leaves out what could not be read:%s%s", lines, nearLines(trace))
}

func notTraced(trace inspect.Trace) error {
	holder, hints := "these databases hold", trace.Hints
	if len(trace.Databases) == 1 {
		holder, hints = "this database holds", append(hints, "If another service wrote or applied it, add its database with --consumer-db URL.")
	}
	return exitf(exitNotFound, "%s nothing for %s%s\n%s", holder, trace.BizID, nearLines(trace), strings.Join(hints, "\n"))
}

func nearLines(trace inspect.Trace) (lines string) {
	for _, id := range trace.Near {
		lines += "\nDid you mean " + id.String() + "?"
		if id != display.Text(id.String()) {
			lines += " Give it with its quotes, and --quoted."
		}
	}
	return lines
}
