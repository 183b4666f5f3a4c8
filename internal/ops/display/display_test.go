package display_test

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/ops/display"
)

func TestString(t *testing.T) {
	for text, want := range map[display.Text]string{
		"A-1": "A-1", "库存 café": "库存 café", "": `""`, "A-1 ": `"A-1 "`, `"A"`: `"\"A\""`,
		"\x1b[2J\xff": `"\x1b[2J\xff"`, "a\u202eb": `"a\u202eb"`, "a\u3164": `"a\u3164"`, "a\ufe0f": `"a\ufe0f"`,
	} {
		assert.Equal(t, want, text.String())
	}
}

func TestBlockAndSummary(t *testing.T) {
	assert.Equal(t, "a\\r\n\tb\\x00\\u3164", display.Text("a\r\n\tb\x00\u3164").Block())
	assert.Equal(t, "a b…", display.Text("a\tb\nc").Summary(9))
	assert.Equal(t, "库…", display.Text("库存").Summary(1))
	assert.Equal(t, "库存", display.Text("库存").Summary(2))
}

func TestCount(t *testing.T) {
	assert.Equal(t, "1 row", display.Count(1, "row"))
	assert.Equal(t, "100,000 rows", display.Count(100_000, "row"))
	assert.Equal(t, "-999", display.Number(-999))
	assert.Equal(t, "-9,223,372,036,854,775,808", display.Number(math.MinInt64))
}

func FuzzTextIsInertAndLosesNothing(f *testing.F) {
	for _, seed := range []string{"", "plain", `"\`, "\x1b]0;x\a\r\n", "\u009b\u202e\U000e0041\U000e0100", "\xff\xc3", "\ufffd\x7f"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		text := display.Text(s)
		encoded, err := json.Marshal(text)
		require.NoError(t, err)
		for _, shown := range []string{text.String(), text.Summary(20), string(encoded), strings.NewReplacer("\n", " ", "\t", " ").Replace(text.Block())} {
			require.True(t, utf8.ValidString(shown))
			require.False(t, strings.ContainsFunc(shown, func(r rune) bool { return !strconv.IsPrint(r) }), "%q", shown)
		}

		back := text.String()
		if back[0] == '"' {
			back, err = strconv.Unquote(back)
			require.NoError(t, err)
		}
		require.Equal(t, s, back)

		if utf8.ValidString(s) {
			require.NoError(t, json.Unmarshal(encoded, &back))
		} else {
			var binary struct{ Base64 []byte }
			require.NoError(t, json.Unmarshal(encoded, &binary))
			back = string(binary.Base64)
		}
		require.Equal(t, s, back)
	})
}
