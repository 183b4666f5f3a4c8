package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(testenv.URL(t, testenv.Kafka), &out))
	assert.Contains(t, out.String(), "was fenced")
	assert.Regexp(t, `20 payments, (2[1-9]|30) handler runs, 20 receipts for 20 distinct payments`, out.String())
}
