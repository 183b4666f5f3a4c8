package console

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func FuzzWhatIsShownCanBeTyped(f *testing.F) {
	for _, s := range []string{"", "A-1", `"A-1"`, `"`, `'a'`, "`a`", ` a`, `a\n`, "a\n", "\xff", "\ufffd", "库存"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		assert.Equal(t, s, typed(shown(s)))
		assert.True(t, utf8.ValidString(shown(s)))
		assert.NotContains(t, shown(s), "\n")
	})
}
