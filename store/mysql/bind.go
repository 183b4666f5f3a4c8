package mysql

import (
	"encoding/hex"
	"strconv"
	"strings"
)

// maxInlineBytes is the longest value worth doubling in size to save a round trip.
const maxInlineBytes = 16 << 10

// Bind writes arguments into the statement as numbers and hex literals. That
// saves the prepare round trip, and no character set or SQL mode can change
// what a hex literal means.
func (impl) Bind(query string, args []any) (string, []any) {
	var bound []any
	out := make([]byte, 0, len(query)+32*len(args))
	for _, arg := range args {
		var before string
		before, query, _ = strings.Cut(query, "?")
		out = append(out, before...)
		if inlined, ok := appendLiteral(out, arg); ok {
			out = inlined
		} else {
			out = append(out, '?')
			bound = append(bound, arg)
		}
	}
	return string(append(out, query...)), bound
}

func appendLiteral(out []byte, arg any) ([]byte, bool) {
	switch v := arg.(type) {
	case int:
		return strconv.AppendInt(out, int64(v), 10), true
	case int64:
		return strconv.AppendInt(out, v, 10), true
	case []byte:
		if len(v) <= maxInlineBytes {
			return append(hex.AppendEncode(append(out, "x'"...), v), '\''), true
		}
	}
	return out, false
}
