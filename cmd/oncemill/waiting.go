package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

var waitingMessages = messageKind{
	command: "waiting", source: tables.FromWaiting, noun: "waiting message", example: "w12",
	parse: tables.ParseWaitingRef, write: writeWaiting,
}

func (a *app) waitingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "waiting",
		Short: "List, show, run or park the messages that wait for another try",
		Long: `Work on the messages that wait in the database: for another try, or behind an
earlier message of their ordering key. They go on by themselves, so these
commands only shorten the wait. Each has a REF, such as w12.`,
		RunE: needSubcommand,
	}
	cmd.AddCommand(
		a.listCommand(waitingMessages, &cobra.Command{
			Short: "List waiting messages, oldest first",
			Example: `  oncemill waiting list --consumer deduct-stock --error timeout
  oncemill waiting list --limit 200 --after w200`,
		}),
		a.showCommand(waitingMessages),
		a.waitingRunCommand(),
		a.waitingParkCommand(),
	)
	return cmd
}

func (a *app) waitingRunCommand() *cobra.Command {
	return a.changeCommand(waitingMessages, func() change {
		return change{
			verb: "run", past: "Brought forward", question: "Run %s now?", action: kept.RunNow,
			next: "A running consumer takes a due message within about a second.",
		}
	}, &cobra.Command{
		Use:   "run",
		Short: "Try messages now, without waiting for their time",
		Long: `Make messages due now. Their consumer must be running, and a try that fails uses
an attempt like any other.

The order of a key is kept. Given the REF of a message that is behind another,
the command fails and names that other one. With filters or --all it passes over
such messages, which follow as soon as the first of their key is applied.`,
		Example: `  oncemill waiting run w12
  oncemill waiting run --consumer deduct-stock --error timeout --yes`,
	})
}

func (a *app) waitingParkCommand() *cobra.Command {
	return a.changeCommand(waitingMessages, func() change {
		return change{
			verb: "park", past: "Parked", question: "Park %s, and let the later messages of the same key go first?", final: true, action: kept.ParkWaiting,
			next: "They are dead letters now: see oncemill dead list.",
		}
	}, &cobra.Command{
		Use:   "park",
		Short: "Turn messages into dead letters, so that their keys move on",
		Long: `Stop trying messages, and keep them as dead letters. The later messages of their
ordering keys then run. A message that is being applied at that moment is either
applied or parked, never both.

Parking a replay ends that replay, and parking a row in the state "holding" frees
its key. In both cases the dead letter stays.`,
		Example: `  oncemill waiting park w12
  oncemill waiting park --error 'no such warehouse' --dry-run`,
	})
}

func writeWaiting(w io.Writer, messages []inspect.Parked) {
	if len(messages) == 0 {
		return
	}
	columns(w, func(w io.Writer) {
		fmt.Fprintln(w, "REF\tSTATE\tSINCE (UTC)\tNEXT TRY\tCONSUMER\tBIZID\tATTEMPTS\tERROR")
		for _, p := range messages {
			state, next := string(p.Status), "-"
			if p.Letter.ID != 0 {
				state += " " + p.Letter.String()
			}
			if p.Behind.ID != 0 {
				next = "after " + p.Behind.String()
			} else if !p.NextTry.IsZero() {
				next = p.NextTry.Format(time.DateTime)
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\n",
				p.Ref, state, p.Since.Format(time.DateTime), next, p.Consumer, p.BizID, p.Attempts, p.Error.Summary(60))
		}
	})
}
