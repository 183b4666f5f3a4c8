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

var deadMessages = messageKind{
	command: "dead", noun: "dead letter or parked row", example: "d12", parse: tables.ParseRef, write: writeParked,
}

func (a *app) deadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead",
		Short: "List, show, replay or discard dead letters and parked outbox rows",
		Long: `Work on the messages that wait for a person. Each has a REF: d12 is a dead letter,
which a consumer gave up on, and o12 an outbox row that the broker refused.`,
		RunE: needSubcommand,
	}
	cmd.AddCommand(
		a.listCommand(deadMessages, &cobra.Command{
			Short: "List parked outbox rows, then dead letters",
			Example: `  oncemill dead list --consumer deduct-stock --error timeout
  oncemill dead list --limit 200 --after d200`,
		}),
		a.showCommand(deadMessages),
		a.deadReplayCommand(),
		a.deadDiscardCommand(),
	)
	return cmd
}

func (a *app) deadReplayCommand() *cobra.Command {
	var asNew bool
	cmd := a.changeCommand(deadMessages, func() change {
		c := change{
			verb: "replay", past: "Replayed", question: "Replay %s?", action: kept.Replay,
			next: "A dead letter stays listed until its consumer has applied it. " +
				"A relay must be running for an outbox row, and for a consumer that cannot take a letter from the table.",
		}
		if asNew {
			c.question, c.final, c.action = "Apply %s as new, in addition to what was applied under the same id?", true, kept.ReplayAsNew
		}
		return c
	}, &cobra.Command{
		Use:   "replay",
		Short: "Give dead letters back to their consumers, and parked rows to the relay",
		Long: `Have messages tried again.

The consumer that parked a dead letter takes it from the table, and no other sees
it. That consumer applies it once, however often it is replayed, and then removes
the letter. If the consumer has no way to take it, the letter goes through the
outbox to its topic instead, so a relay must be running.

A parked outbox row gets all its attempts back, and also needs a relay.

A mismatch is a message whose id was already applied with other content. If it is
a different operation, --as-new applies it as one. A letter with no usable id can
be applied twice, so its replay must be confirmed.`,
		Example: `  oncemill dead replay d12
  oncemill dead replay d13 --as-new
  oncemill dead replay --consumer deduct-stock --error timeout --dry-run
  oncemill dead replay --all --yes`,
	})
	cmd.Flags().BoolVar(&asNew, "as-new", false, "apply a mismatch as an operation of its own")
	return cmd
}

func (a *app) deadDiscardCommand() *cobra.Command {
	return a.changeCommand(deadMessages, func() change {
		return change{verb: "discard", past: "Discarded", question: "Discard %s for good?", final: true, action: kept.Discard}
	}, &cobra.Command{
		Use:   "discard",
		Short: "Delete messages without applying them",
		Long: `Delete messages for good. Discarding a parked outbox row lets the later messages
of its key go on without it. So does discarding a dead letter that holds its key.
A dead letter's replay that is on its way is skipped.`,
		Example: `  oncemill dead discard d12 o7
  oncemill dead discard --topic test-orders --yes`,
	})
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
