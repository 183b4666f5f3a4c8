//go:build linux

package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestAnInterruptedRunGoesOn(t *testing.T) {
	t.Parallel()
	broker, db, file := testenv.URL(t, testenv.RabbitMQ), testdb.URL(t, testdb.Postgres), filepath.Join(t.TempDir(), "run")
	flags := "-orders 200 -kills 2 -faults 0 -v -resume " + file

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	afterAKill := writerFunc(func(line []byte) (int, error) {
		if strings.Contains(string(line), ": kill:") {
			interrupt()
		}
		return len(line), nil
	})
	require.Equal(t, exitTrouble, command(ctx, append([]string{"-broker", broker, "-db", db}, strings.Fields(flags)...), io.Discard, afterAKill))
	assert.Contains(t, crash(t, broker, db, flags+" -seed 2").stderr, "other flags")

	rep := crash(t, broker, db, flags).require(t, 0)
	assert.EqualValues(t, 1, rep.Resumes)
	assert.EqualValues(t, 200, rep.Orders)
	assert.EqualValues(t, 2, rep.Kills)
	assert.Len(t, rep.Faults, 2)
	assert.NoFileExists(t, file)

	require.NoError(t, os.WriteFile(file, []byte("my notes"), 0o600))
	assert.Contains(t, crash(t, broker, db, flags).stderr, "not one that this program wrote")
	notes, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, "my notes", string(notes))
}
