package tables_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/tables"
)

func TestParseRef(t *testing.T) {
	for text, want := range map[string]tables.Ref{"d12": {Source: tables.FromConsumer, ID: 12}, "o12": {Source: tables.FromOutbox, ID: 12}} {
		got, err := tables.ParseRef(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "12", "d", "d0", "d-1", "d+1", "d01", "D1", "x1", "d1 ", "d9223372036854775808"} {
		_, err := tables.ParseRef(text)
		assert.ErrorContains(t, err, "names no parked message", text)
	}
}

func FuzzParseRef(f *testing.F) {
	f.Add("d12")
	f.Add("o9223372036854775807")
	f.Fuzz(func(t *testing.T, text string) {
		if ref, err := tables.ParseRef(text); err == nil {
			assert.Equal(t, text, ref.String())
			assert.Positive(t, ref.ID)
		}
	})
}
