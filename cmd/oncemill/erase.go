package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/erase"
)

type eraseResult struct {
	DryRun    bool            `json:"dryRun"`
	Erased    erase.Counts    `json:"erased"`
	Untouched erase.Untouched `json:"untouched"`
}

func (a *app) eraseCommand() *cobra.Command {
	var agreed consent
	var key string
	cmd := &cobra.Command{
		Use:   "erase {BIZID... | --key KEY}",
		Short: "Remove the stored content of messages, and keep their records",
		Long: `Remove the payloads and headers of messages from the sent log and the dead letters,
and the texts of their errors. Their ids, ordering keys and records stay.

An erased message can never be sent again or replayed. Messages that are still in the
outbox, or wait for another try, are left alone. Run it on each service's database.`,
		Example: `  oncemill erase order-1042 order-1043
  oncemill erase --key customer-7 --dry-run`,
		RunE: a.action(func(ctx context.Context, ids []string) error {
			return a.erase(ctx, erase.Selector{IDs: ids, OrderingKey: key}, agreed)
		}),
	}
	cmd.Flags().StringVar(&key, "key", "", "every message with this ordering `KEY`")
	agreed.addFlags(cmd)
	return cmd
}

func (a *app) erase(ctx context.Context, s erase.Selector, agreed consent) error {
	if err := s.Validate(); err != nil {
		return usagef("%w", err)
	}
	st, err := a.openStore(ctx, agreed.access(), nil)
	if err != nil {
		return err
	}
	result := eraseResult{DryRun: agreed.dryRun}
	if result.Untouched, err = erase.FindUntouched(ctx, engine.Of(st), s); err != nil {
		return err
	}
	plan, err := erase.Find(ctx, engine.Of(st), s)
	if err != nil {
		return err
	}
	result.Erased = plan.Counts
	what := fmt.Sprintf("%s of the sent log, %s and %s in the history",
		display.Count(plan.Logged, "row"), display.Count(plan.Letters, "dead letter"), display.Count(plan.Errors, "error"))
	if !agreed.dryRun && plan.Total() > 0 {
		if err := a.confirm(ctx, agreed, "Really erase "+what+"? Those messages can then never be sent again or replayed."); err != nil {
			return err
		}
		advance, done := a.progress("erasing", plan.Total())
		err := plan.Run(ctx, advance)
		if done(); err != nil {
			return fmt.Errorf("the erasing is unfinished, so run it again: %w", rewordedError{err})
		}
	}
	err = a.print(result, func(w io.Writer) {
		if agreed.dryRun {
			fmt.Fprintf(w, "Would erase %s.\n", what)
		} else {
			fmt.Fprintf(w, "Erased %s.\n", what)
		}
		writeUntouched(w, result.Untouched)
	})
	if plan.Total()+plan.ErasedBefore == 0 && result.Untouched == (erase.Untouched{}) {
		return exitf(exitNotFound, "this database has no stored content of those messages")
	}
	return err
}

func writeUntouched(w io.Writer, u erase.Untouched) {
	fmt.Fprintln(w, "Not touched:")
	if u.Unsent > 0 {
		fmt.Fprintf(w, "  %s in the outbox. Erasing would lose a message that is not yet sent: run this again once it is, or discard it.\n", display.Count(u.Unsent, "row"))
	}
	if u.Waiting > 0 {
		fmt.Fprintf(w, "  %s. Erasing would lose a message that is not yet applied: run this again once it is, or park it first.\n", display.Count(u.Waiting, "waiting message"))
	}
	fmt.Fprintln(w, "  The brokers' copies, which consumers may still need. They go with each broker's retention.")
	fmt.Fprintln(w, "  The records, ids and ordering keys, which stop repeats.")
	fmt.Fprintln(w, "  Other services' databases, backups and log files.")
}
