// Package printable turns any bytes into text that exporters accept. Prometheus
// panics on a label that is not UTF-8, and OTLP fails a whole batch of spans
// for one such attribute.
package printable

import (
	"strconv"
	"strings"
)

// MaxBytes is how much of a value is kept. Every valid name and id is shorter.
const MaxBytes = 2048

// Name escapes s as a Go string literal would, without the outer quotes. Two
// values within [MaxBytes] never give the same result.
func Name(s string) string {
	s = clip(s)
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return s
	}
	quoted := strconv.Quote(s)
	return quoted[1 : len(quoted)-1]
}

// Prose is for text that is only read, such as an error. It keeps quotes and
// line breaks, and replaces what is not UTF-8.
func Prose(s string) string { return strings.ToValidUTF8(clip(s), "\uFFFD") }

func clip(s string) string {
	if len(s) > MaxBytes {
		return s[:MaxBytes] + "..."
	}
	return s
}
