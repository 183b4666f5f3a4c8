// Package display turns bytes from messages into text. [Text] is for people, in
// the CLI and the console. [Label] and [Prose] are for metrics and traces.
package display

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Text is any bytes. However it is printed or encoded, it cannot act on a terminal
// or pass for other text: it shows no control character, no bidirectional
// override, and nothing invisible.
type Text string

// String gives one line. Anything but plainly visible text is put in Go's
// quotes, so two different values never give the same line.
func (t Text) String() string {
	s := string(t)
	if s == "" || s[0] == '"' || strings.TrimSpace(s) != s || !utf8.ValidString(s) ||
		strings.ContainsFunc(s, func(r rune) bool { return !visible(r) }) {
		return Text(strconv.Quote(s)).Block()
	}
	return s
}

// visible also refuses the letters and marks that are drawn as nothing.
func visible(r rune) bool {
	return strconv.IsPrint(r) && (r < utf8.RuneSelf || !unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector))
}

// Block keeps line feeds and tabs, and escapes all else that is not visible.
func (t Text) Block() string {
	var out strings.Builder
	for s := string(t); s != ""; {
		r, size := utf8.DecodeRuneInString(s)
		if r == '\n' || r == '\t' || (visible(r) && (r != utf8.RuneError || size > 1)) {
			out.WriteString(s[:size])
		} else {
			out.WriteString(withoutQuotes(strconv.QuoteToASCII(s[:size])))
		}
		s = s[size:]
	}
	return out.String()
}

func withoutQuotes(quoted string) string { return quoted[1 : len(quoted)-1] }

// Summary gives the start of the first line, in at most limit characters and an ellipsis.
func (t Text) Summary(limit int) string {
	line, rest, _ := strings.Cut(t.Block(), "\n")
	runes := []rune(strings.ReplaceAll(line, "\t", " "))
	if len(runes) <= limit && rest == "" {
		return string(runes)
	}
	return string(runes[:min(len(runes), limit)]) + "…"
}

// MarshalJSON loses nothing: it gives a string, or {"base64": "..."} for bytes
// that are not UTF-8, which a JSON string cannot hold.
func (t Text) MarshalJSON() ([]byte, error) {
	if !utf8.ValidString(string(t)) {
		return []byte(`{"base64":"` + base64.StdEncoding.EncodeToString([]byte(t)) + `"}`), nil
	}
	out := []byte{'"'}
	for _, r := range string(t) {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r == '\n':
			out = append(out, `\n`...)
		case visible(r):
			out = utf8.AppendRune(out, r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		}
	}
	return append(out, '"'), nil
}

// Count writes a number with its noun, as in "1 row" and "12,000 rows".
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Number groups the digits of n in threes.
func Number(n int64) string { return message.NewPrinter(language.English).Sprintf("%d", n) }
