package httpidem

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseKey(t *testing.T) {
	longest := strings.Repeat("k", MaxKeyBytes)
	for value, want := range map[string]string{
		`abc`: "abc", `"abc"`: "abc", " \tabc ": "abc", `" a,b "`: " a,b ", `"a\"b\\"`: `a"b\`, `YQ+/=`: "YQ+/=", `"` + longest + `"`: longest,
	} {
		key, err := parseKey(value)
		require.NoError(t, err, value)
		assert.Equal(t, want, key)
	}
	for value, want := range map[string]string{
		``: "empty", `""`: "empty", `"a`: "no closing", `"a\"`: "no closing", `"a\`: "backslash", `"a\n"`: "backslash",
		`"a", "b"`: "goes on", `"a";v=1`: "goes on", `a,b`: "must be quoted", `a b`: "must be quoted",
		"é": "ASCII", "\"a\x00\"": "ASCII", "\xff": "ASCII", longest + "k": "256 bytes",
	} {
		_, err := parseKey(value)
		assert.ErrorContains(t, err, want, value)
	}
}

// FuzzParseKey compares the parser with the grammar, written as a regular expression.
func FuzzParseKey(f *testing.F) {
	for _, seed := range []string{`abc`, `"a b"`, `"a\"\\"`, `"a`, `"\`, ` "" `, "a,b", "\xff"} {
		f.Add(seed)
	}
	grammar := regexp.MustCompile(`^[ \t]*(?:"((?:[ !#-\[\]-~]|\\["\\])+)"|([!#-+\--\[\]-~]+))[ \t]*$`)
	unescape := strings.NewReplacer(`\"`, `"`, `\\`, `\`)
	f.Fuzz(func(t *testing.T, value string) {
		want := ""
		if m := grammar.FindStringSubmatch(value); m != nil {
			want = unescape.Replace(m[1]) + m[2]
		}
		key, err := parseKey(value)
		if want == "" || len(want) > MaxKeyBytes {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		require.Equal(t, want, key)
	})
}
