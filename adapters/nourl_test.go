package adapters_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/memory"
	"github.com/oncemill/oncemill/adapters/sql"
)

func TestAnEmptyURLIsMemoryOnlyWhenNoOtherDriverIsPassed(t *testing.T) {
	for _, url := range []string{"", " \n"} {
		for _, drivers := range [][]adapters.Driver{{memory.Driver(), sql.Driver()}, {sql.Driver(), memory.Driver()}, {sql.Driver()}} {
			_, err := adapters.Open(t.Context(), adapters.Config{URL: url}, drivers...)
			require.ErrorContains(t, err, "the broker URL is empty")
		}
		broker, err := adapters.Open(t.Context(), adapters.Config{URL: url}, memory.Driver())
		require.NoError(t, err)
		require.NoError(t, broker.Close())
	}
	broker, err := adapters.Open(t.Context(), adapters.Config{URL: "memory://"}, sql.Driver(), memory.Driver())
	require.NoError(t, err)
	require.NoError(t, broker.Close())
}
