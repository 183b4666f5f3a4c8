package display_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/internal/ops/display"
)

func TestExportedFormsAreFixed(t *testing.T) {
	long := strings.Repeat("a", 2047)
	for _, c := range []struct{ value, label, prose string }{
		{"", "", ""},
		{"orders 订单", "orders 订单", "orders 订单"},
		{"a\"b\\\n", `a\"b\\\n`, "a\"b\\\n"},
		{"a\xff", `a\xff`, "a\uFFFD"},
		{long + "b", long + "b", long + "b"},
		{long + "é", long + `\xc3...`, long + "\uFFFD..."},
	} {
		assert.Equal(t, c.label, display.Label(c.value))
		assert.Equal(t, c.prose, display.Prose(c.value))
	}
}
