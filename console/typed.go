package console

import (
	"strconv"
	"strings"

	"github.com/oncemill/oncemill/internal/ops/display"
)

// shown is how any bytes go into a link or an input field, which would drop
// line feeds and replace what is not UTF-8.
func shown(s string) string {
	if s == "" {
		return ""
	}
	return display.Text(s).String()
}

// typed undoes shown, so whatever a page prints can be pasted into a search.
func typed(s string) string {
	if strings.HasPrefix(s, `"`) {
		if raw, err := strconv.Unquote(s); err == nil {
			return raw
		}
	}
	return s
}
