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
		assert.Equal(t, `a parcel gets: done, shipped, paid, paid
  so far 3 moves, and 0 parked
a parcel gets: paid, cancelled
  so far 4 moves, and 1 parked
`, out.String())
	}
	check(t, "")
	testdb.Each(t, func(t *testing.T, db *testdb.DB) { check(t, db.URL) }, testdb.Postgres, testdb.MySQL)
}
