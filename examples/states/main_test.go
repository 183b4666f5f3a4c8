package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
)

func TestRun(t *testing.T) {
	check := func(t *testing.T, url string) {
		var out strings.Builder
		require.NoError(t, run(url, &out))
		assert.Equal(t, `under different ordering keys: done, shipped, paid, paid
  3 moves so far
under one ordering key, where shipped holds up paid: shipped, paid
  4 moves so far
  parked shipped after 3 attempts
after a replay of what was parked
  5 moves so far
`, out.String())
	}
	check(t, "")
	testdb.Each(t, func(t *testing.T, db *testdb.DB) { check(t, db.URL) }, testdb.Postgres, testdb.MySQL)
}
