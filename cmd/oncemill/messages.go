package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/tables"
)

// messageKind is what differs between "oncemill dead" and "oncemill waiting", which
// share their list, their show and their way of changing messages.
type messageKind struct {
	command string
	// source is empty if the kind has several, among which --source chooses.
	source tables.Source
	// noun and example name one message, and one REF, in help and errors.
	noun, example string
	parse         func(string) (tables.Ref, error)
	// write prints a table.
	write func(io.Writer, []inspect.Parked)
}

func (k messageKind) addFilterFlags(cmd *cobra.Command, filter *tables.Filter) {
	f := cmd.Flags()
	f.StringVar(&filter.BizID, "biz-id", "", "only this `ID`")
	f.StringVar(&filter.Consumer, "consumer", "", "only the messages of the consumer `NAME`")
	f.StringVar(&filter.Topic, "topic", "", "only this `TOPIC`")
	f.StringVar(&filter.Error, "error", "", "only those whose last error contains `TEXT`")
	if filter.Source = k.source; k.source != "" {
		return
	}
	f.Var((*sourceFlag)(&filter.Source), "source", "only dead letters (consumer), or only parked rows (outbox)")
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

func (k messageKind) parseRef(text string) (tables.Ref, error) {
	ref, err := k.parse(text)
	if err != nil {
		return ref, usagef("%w", err)
	}
	return ref, nil
}

// completeRefs offers the newest messages, if the database answers quickly.
func (a *app) completeRefs(k messageKind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (refs []cobra.Completion, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		if a.configure(cmd.Flags()) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		if view, err := a.openView(ctx, reading); err == nil {
			page, _ := view.List(ctx, tables.Filter{Source: k.source, NewestFirst: true}, 100)
			for _, p := range page.Messages {
				// No description: a shell's completion script is no place for stored text.
				if strings.HasPrefix(p.Ref.String(), typed) {
					refs = append(refs, p.Ref.String())
				}
			}
		}
		return refs, cobra.ShellCompDirectiveNoFileComp
	}
}
