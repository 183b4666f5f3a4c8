package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestRun(t *testing.T) {
	check := func(t *testing.T, url string) {
		var out strings.Builder
		require.NoError(t, run(url, "", &out))
		assert.Equal(t, "20 messages, 15 skipped as repeats, 6 calls to the provider, 5 texts sent, 5 receipts kept\n", out.String())
	}
	check(t, "")
	testdb.Each(t, func(t *testing.T, db *testdb.DB) { check(t, db.URL) }, testdb.Postgres, testdb.MySQL)
}

func TestRunOnRedis(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run("", testenv.URL(t, testenv.Redis), &out))
	assert.Equal(t, "20 messages, 15 skipped as repeats, 6 calls to the provider, 5 texts sent, 0 receipts kept\n", out.String())
}
