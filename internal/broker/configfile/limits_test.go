package configfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// numbered joins n lines, each with its number and the one before.
func numbered(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i+1, i)
	}
	return text.String()
}

func TestAFileThatIsCostlyToDecodeIsRefusedFirst(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"one key 3,000 times": {"broker:\n" + strings.Repeat("  a: b\n", 3000), `f.yaml:3: "a" is set twice, first on line 2`},
		"80,000 keys":         {"broker:\n" + numbered(80_000, "  k%[1]d: 1\n"), "more than 5000 keys and values"},
		"3,000 sections":      {numbered(3000, "x-%[1]d: 1\n"), "more than 5000 keys and values"},
		"merges that multiply": {
			"x-0: &a0 {a: b}\n" + numbered(8, "x-%[1]d: &a%[1]d {<<: ["+strings.Repeat("*a%[2]d, ", 9)+"*a%[2]d]}\n") + "broker: *a8\n",
			"more than 5000 keys and values",
		},
		"a chain of merges":    {"x-0: &a0 {a: b}\n" + numbered(40, "x-%[1]d: &a%[1]d {<<: *a%[2]d}\n"), "more than 32 levels"},
		"a merge of itself":    {"broker: &a {<<: *a}\n", "refers to itself"},
		"9,000 levels":         {"broker: " + strings.Repeat("{<<: ", 9000) + "{}" + strings.Repeat("}", 9000), "more than 32 levels"},
		"500,000 levels":       {"broker: " + strings.Repeat("[", 500_000), "max depth"},
		"a long key over many": {"broker:\n  ? " + strings.Repeat("k", 5000) + "\n  :\n" + numbered(900, "    k%[1]d: 1\n"), "over 200 bytes"},
		"an alias for a long key": {
			"x-a: &a " + strings.Repeat("k", 5000) + "\nbroker:\n  *a :\n" + numbered(900, "    k%[1]d: 1\n"), "over 200 bytes",
		},
	} {
		require.LessOrEqual(t, len(c.text), maxFileBytes, name)
		_, err := parse("f.yaml", []byte(c.text), Broker)
		if assert.ErrorContains(t, err, c.want, name) {
			assert.Less(t, len(err.Error()), 300, name)
		}
	}
}

func TestTheMostSettingsFitWithinTheLimits(t *testing.T) {
	text := "broker:\n  options:\n" + numbered(maxSettings, "    k%[1]d: 1\n")
	settings, err := parse("f.yaml", []byte(text), Broker)
	require.NoError(t, err)
	assert.Len(t, settings, maxSettings)
}
