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
		assert.Equal(t, `50 identical POSTs: 49 replayed, 1 distinct Location
the same key with another body: 422
1 order, 1 message, 1 shipment
`, out.String())
	}
	check(t, "")
	testdb.Each(t, func(t *testing.T, db *testdb.DB) { check(t, db.URL) }, testdb.Postgres, testdb.MySQL)
}
