package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestPrintsWhatTheReadmeSays(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, testenv.URL(t, testenv.RocketMQ), testdb.URL(t, testdb.MySQL)))
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	require.Contains(t, string(readme), "```text\n"+out.String()+"```")
}
