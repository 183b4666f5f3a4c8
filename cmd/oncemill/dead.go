package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/tables"
)

func (a *app) deadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead",
		Short: "List, show, replay or discard dead letters and parked outbox rows",
		Long: `Work on the messages that wait for a person. Each has a REF: d12 is a dead letter,
which a consumer gave up on, and o12 an outbox row that the broker refused.`,
		RunE: needSubcommand,
	}
	cmd.AddCommand(a.deadListCommand(), a.deadShowCommand(), a.deadReplayCommand(), a.deadDiscardCommand())
	return cmd
}

func addFilterFlags(cmd *cobra.Command, filter *tables.Filter) {
	f := cmd.Flags()
	f.Var((*sourceFlag)(&filter.Source), "source", "only dead letters (consumer), or only parked rows (outbox)")
	f.StringVar(&filter.BizID, "biz-id", "", "only this `ID`")
	f.StringVar(&filter.Consumer, "consumer", "", "only the dead letters of the consumer `NAME`")
	f.StringVar(&filter.Topic, "topic", "", "only this `TOPIC`")
	f.StringVar(&filter.Error, "error", "", "only those whose last error contains `TEXT`")
	_ = cmd.RegisterFlagCompletionFunc("source",
		cobra.FixedCompletions([]string{string(tables.FromConsumer), string(tables.FromOutbox)}, cobra.ShellCompDirectiveNoFileComp))
}

type sourceFlag tables.Source

func (s *sourceFlag) Set(text string) error {
	if source := tables.Source(text); source != tables.FromConsumer && source != tables.FromOutbox {
		return errors.New("want consumer or outbox")
	}
	*s = sourceFlag(text)
	return nil
}

func (s *sourceFlag) String() string { return string(*s) }
func (*sourceFlag) Type() string     { return "SOURCE" }

func parseRef(text string) (tables.Ref, error) {
	ref, err := tables.ParseRef(text)
	if err != nil {
		return ref, usagef("%w", err)
	}
	return ref, nil
}

// completeRefs offers the newest parked messages, if the database answers quickly.
func (a *app) completeRefs(cmd *cobra.Command, _ []string, typed string) (refs []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
	defer cancel()
	if a.configure(cmd.Flags()) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if view, err := a.openView(ctx, reading); err == nil {
		page, _ := view.List(ctx, tables.Filter{NewestFirst: true}, 100)
		for _, p := range page.Messages {
			// No description: a shell's completion script is no place for stored text.
			if strings.HasPrefix(p.Ref.String(), typed) {
				refs = append(refs, p.Ref.String())
			}
		}
	}
	return refs, cobra.ShellCompDirectiveNoFileComp
}
