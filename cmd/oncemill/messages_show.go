package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
)

// shownPayloadBytes keeps a large payload from flooding the terminal.
const shownPayloadBytes = 16 << 10

type shownMessage struct {
	inspect.Message
	Mismatch *kept.Mismatch `json:"mismatch,omitempty"`
}

func (a *app) showCommand(k messageKind) *cobra.Command {
	var payloadOnly bool
	cmd := &cobra.Command{
		Use:               "show REF",
		Short:             "Show one message with its error, metadata and payload",
		Example:           fmt.Sprintf("  oncemill %s show %s\n  oncemill %[1]s show %[2]s --payload > order.bin", k.command, k.example),
		Args:              oneArgument("REF"),
		ValidArgsFunction: a.completeRefs(k),
		RunE:              a.action(func(ctx context.Context, args []string) error { return a.showMessage(ctx, k, args[0], payloadOnly) }),
	}
	cmd.Flags().BoolVar(&payloadOnly, "payload", false, "write only the whole payload: its exact bytes, or escaped on a terminal")
	return cmd
}

func (a *app) showMessage(ctx context.Context, k messageKind, name string, payloadOnly bool) error {
	ref, err := k.parseRef(name)
	if err != nil {
		return err
	}
	if payloadOnly && a.flags.json {
		return usagef("--payload and --json exclude each other; the JSON has the whole payload")
	}
	st, err := a.openStore(ctx, reading, nil)
	if err != nil {
		return err
	}
	e := engine.Of(st)
	size := shownPayloadBytes
	if payloadOnly || a.flags.json {
		size = inspect.WholePayload
	}
	m, err := inspect.Of(e).Get(ctx, ref, size)
	if err != nil {
		return rewordedError{err}
	}
	if payloadOnly && m.Wait != nil && m.Letter.ID != 0 {
		return fmt.Errorf("%s has no payload of its own: run oncemill dead show %s --payload", m.Ref, m.Letter)
	}
	shown := shownMessage{Message: m}
	if !payloadOnly {
		if shown.Mismatch, err = kept.Of(e).MismatchOf(ctx, ref); err != nil {
			a.note("What was applied under its key could not be read: %s", display.Text(err.Error()))
		}
	}
	return a.print(shown, func(w io.Writer) {
		switch {
		case !payloadOnly:
			writeMessage(w, m)
			writeMismatch(w, ref, shown.Mismatch)
		case a.outTerminal:
			fmt.Fprintln(w, m.Payload.Block())
		default:
			fmt.Fprint(w, string(m.Payload))
		}
	})
}

func writeMessage(w io.Writer, m inspect.Message) {
	const indent = "    "
	state := m.State()
	fmt.Fprintf(w, "%s %s: %s\n", state, m.Ref, state.Meaning())
	field := func(name string, value any) { fmt.Fprintf(w, "%s%-12s %v\n", indent, name, value) }
	field("bizId", m.BizID)
	field("bizType", m.BizType)
	if m.ExecuteTime != 0 {
		field("executeTime", m.ExecuteTime)
	}
	if m.Ref.Source != tables.FromOutbox {
		field("consumer", m.Consumer)
	}
	if m.Ref.Source == tables.FromConsumer {
		field("reason", m.Reason)
	}
	field("message", m.MessageID)
	field("topic", m.Topic)
	field("attempts", m.Attempts)
	if m.Wait == nil {
		field("parked", inspect.Stamp(m.ParkedAt)+" UTC")
	} else {
		field("failures", m.Failures)
		field("since", inspect.Stamp(m.Since)+" UTC")
		if !m.NextTry.IsZero() {
			field("next try", inspect.Stamp(m.NextTry)+" UTC")
		}
		if m.Behind.ID != 0 {
			field("behind", fmt.Sprintf("%s, bizId %s", m.Behind, m.BehindBizID))
		}
		if m.Letter.ID != 0 {
			fmt.Fprintf(w, "The message itself is a dead letter: run oncemill dead show %s\n", m.Letter)
			return
		}
	}

	fmt.Fprintf(w, "error\n%s%s\nmetadata\n", indent, hanging(m.Error, indent))
	for _, h := range m.Metadata {
		fmt.Fprintf(w, "%s%s: %s\n", indent, h.Name, h.Value)
	}
	fmt.Fprintf(w, "payload, %s\n%s%s\n", display.Count(m.PayloadBytes, "byte"), indent, hanging(m.Payload, indent))
	if rest := m.PayloadBytes - int64(len(m.Payload)); rest > 0 {
		fmt.Fprintf(w, "and %s, which --payload includes\n", display.Count(rest, "more byte"))
	}
}

func writeMismatch(w io.Writer, ref tables.Ref, why *kept.Mismatch) {
	if why == nil {
		return
	}
	fmt.Fprintln(w, "mismatch")
	if first := why.First; first != nil {
		fmt.Fprintf(w, "    Its key was applied at %s UTC, with the other content of message %s on %s.\n", inspect.Stamp(first.At), first.MessageID, first.Topic)
	} else {
		fmt.Fprintln(w, "    Its key was applied with other content. That record has been pruned, or was a lease.")
	}
	switch {
	case why.AsNew != nil:
		fmt.Fprintf(w, "    This content was applied as new at %s UTC, so the letter is a repeat: discard it.\n", inspect.Stamp(why.AsNew.At))
	case why.Decided:
		fmt.Fprintln(w, "    It has been given a key of its own, and any replay applies it under that.")
	default:
		fmt.Fprintf(w, "    If it is a repeat, discard it. If it is another operation, run oncemill dead replay %s --as-new\n", ref)
	}
}
