package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"text/tabwriter"

	"github.com/oncemill/oncemill/internal/ops/display"
)

// streams is the process's input and output. Results go to out, and all else to err.
type streams struct {
	in                                   io.Reader
	out, err                             io.Writer
	inTerminal, outTerminal, errTerminal bool
}

// checkedWriter keeps the first error, so that a full disk cannot pass for success.
type checkedWriter struct {
	w   io.Writer
	err error
}

func (c *checkedWriter) Write(p []byte) (n int, _ error) {
	if c.err == nil {
		n, c.err = c.w.Write(p)
	}
	return n, c.err
}

// print writes a result: value under --json, and else what text writes. Stored
// bytes must reach either as [display.Text].
func (a *app) print(value any, text func(w io.Writer)) error {
	if a.flags.json {
		return encode(a.out, value)
	}
	text(a.out)
	return nil
}

func encode(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// note tells a person something that is not part of the result.
func (a *app) note(format string, args ...any) {
	if !a.flags.json {
		fmt.Fprintf(a.err, format+"\n", args...)
	}
}

// columns aligns the tab-separated cells that rows writes.
func columns(w io.Writer, rows func(w io.Writer)) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	rows(table)
	_ = table.Flush()
}

// hanging indents every line but the first, so that stored text cannot forge a line of ours.
func hanging(t display.Text, indent string) string {
	return strings.ReplaceAll(t.Block(), "\n", "\n"+indent)
}

func (a *app) newLogger() *slog.Logger {
	if !a.flags.json {
		return slog.New(slog.NewTextHandler(a.err, nil))
	}
	// Left alone, the JSON handler lets C1 controls and bidirectional overrides through.
	return slog.New(slog.NewJSONHandler(a.err, &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		switch v := attr.Value.Any().(type) {
		case string:
			return slog.Any(attr.Key, display.Text(v))
		case error:
			return slog.Any(attr.Key, display.Text(v.Error()))
		}
		return attr
	}}))
}
