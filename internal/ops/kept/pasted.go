package kept

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// pasted is a part of an error as a person copied it from a page. The page, and the field
// that it was pasted into, have changed its white space, may have cut it with an ellipsis,
// and show invisible bytes as escapes. A group's kind of error also has blanks.
type pasted struct {
	// readings are the text as it is, and with its escapes undone. Each is the parts
	// between its ellipses, which an error must have in that order.
	readings [][]string
	// word is in every error that matches, so the database can look for it.
	word string
}

var escape = regexp.MustCompile(`\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|[abfrv])`)

func newPasted(text string) pasted {
	var p pasted
	unescaped := escape.ReplaceAllStringFunc(text, func(e string) string {
		if raw, err := strconv.Unquote(`"` + e + `"`); err == nil {
			return raw
		}
		return e
	})
	p.readings = [][]string{strings.Split(withoutSpace(text), blank)}
	if unescaped != text {
		p.readings = append(p.readings, strings.Split(withoutSpace(unescaped), blank))
	}
	for word := range strings.FieldsSeq(strings.ReplaceAll(escape.ReplaceAllString(text, " "), blank, " ")) {
		if len(word) > len(p.word) {
			p.word = word
		}
	}
	return p
}

func (p pasted) isIn(cause string) bool {
	cause = withoutSpace(cause)
	for _, parts := range p.readings {
		rest, found := cause, true
		for i := 0; found && i < len(parts); i++ {
			_, rest, found = strings.Cut(rest, parts[i])
		}
		if found {
			return true
		}
	}
	return false
}

// withoutSpace keeps bytes that are not UTF-8, which strings.Map would replace.
func withoutSpace(s string) string {
	var out strings.Builder
	out.Grow(len(s))
	for field := range strings.FieldsFuncSeq(s, unicode.IsSpace) {
		out.WriteString(field)
	}
	return out.String()
}
