package display

import (
	"strconv"
	"strings"
)

// Metrics and traces need text that their exporters accept. Prometheus panics on
// a label that is not UTF-8, and OTLP fails a whole batch of spans for one such
// attribute. These forms differ from [Text]'s, and must stay as they are: a
// label that changed would start a new series.

// maxExportedBytes is how much of a value is kept. Every valid name and id is shorter.
const maxExportedBytes = 2048

// Label escapes a name or an id as a Go string literal would, without the outer
// quotes. Two values that are short enough to be kept whole never give the same label.
func Label(s string) string {
	s = clip(s)
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return s
	}
	return withoutQuotes(strconv.Quote(s))
}

// Prose is for exported text that is only read, such as an error. It keeps quotes
// and line breaks, and replaces what is not UTF-8.
func Prose(s string) string { return strings.ToValidUTF8(clip(s), "\uFFFD") }

func clip(s string) string {
	if len(s) > maxExportedBytes {
		return s[:maxExportedBytes] + "..."
	}
	return s
}
