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
		assert.Equal(t, "10 submits of one form: 1 order, 9 refused\na second form: card declined\nsent again: accepted\n", out.String())
	}
	check(t, "")
	testdb.Each(t, func(t *testing.T, db *testdb.DB) { check(t, db.URL) }, testdb.Postgres, testdb.MySQL)
}

func TestRunOnRedis(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run("", testenv.URL(t, testenv.Redis), &out))
	assert.Equal(t, "10 submits of one form: 1 order, 9 refused\na second form: card declined\nsent again: refused, so the form needs a new token\n", out.String())
}
