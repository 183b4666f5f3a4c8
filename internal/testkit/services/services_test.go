//go:build linux

package services_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func reserve(t *testing.T, name services.Name) *services.Instance {
	t.Helper()
	testenv.URL(t, name)
	in, err := services.Reserve(t.Context(), name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, in.Release(context.Background())) })
	return in
}

func ctl(t *testing.T, in *services.Instance, args ...string) string {
	t.Helper()
	out, err := in.Ctl(t.Context(), args...)
	require.NoError(t, err)
	return strings.TrimSpace(out)
}

func TestUpRecoversAndSignalsNoStranger(t *testing.T) {
	in := reserve(t, services.Postgres)
	require.NoError(t, in.Up(t.Context()))
	query := func(sql string) string { return ctl(t, in, "-Atc", sql) }
	query("CREATE TABLE kept AS SELECT 7 AS n")
	data := query("SHOW data_directory")
	record := filepath.Join(filepath.Dir(data), "postgres.proc")
	first, err := os.ReadFile(record)
	require.NoError(t, err)

	require.NoError(t, in.Up(t.Context()))
	again, err := os.ReadFile(record)
	require.NoError(t, err)
	require.Equal(t, first, again, "up restarted a running server")

	// The server ends behind the script's back, and its pid goes to another program.
	pidText, rest, _ := strings.Cut(string(first), " ")
	pid, err := strconv.Atoi(pidText)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(pid, syscall.SIGQUIT))
	require.Eventually(t, func() bool {
		_, err := in.Ctl(t.Context(), "-c", "SELECT 1")
		return err != nil && strings.Contains(err.Error(), "is not running")
	}, time.Minute, 50*time.Millisecond)
	stranger := exec.CommandContext(t.Context(), "cat")
	input, err := stranger.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, stranger.Start())
	require.NoError(t, os.WriteFile(record, fmt.Appendf(nil, "%d %s", stranger.Process.Pid, rest), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(data, "postmaster.pid"), fmt.Appendln(nil, stranger.Process.Pid), 0o600))

	require.NoError(t, in.Up(t.Context()))
	assert.Equal(t, "7", query("SELECT n FROM kept"))
	require.NoError(t, input.Close())
	assert.NoError(t, stranger.Wait(), "it was signalled")
}

func TestUpSaysWhyAServerDidNotStart(t *testing.T) {
	in := reserve(t, services.Redis)
	in.Config = "no-such-setting 1"
	assert.ErrorContains(t, in.Up(t.Context()), "no-such-setting")

	in.Config = ""
	squatter, err := net.Listen("tcp", in.Addr(30))
	require.NoError(t, err)
	assert.ErrorContains(t, in.Up(t.Context()), "is in use by another program")
	require.NoError(t, squatter.Close())
	assert.NoError(t, in.Up(t.Context()))
}

func TestTheScriptNamesBadInput(t *testing.T) {
	script, err := services.Script()
	require.NoError(t, err)
	bare := t.TempDir()
	for _, tool := range []string{"bash", "dirname", "cat", "mkdir", "rm", "flock", "setsid"} {
		path, err := exec.LookPath(tool)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(bare, tool)))
	}
	for want, c := range map[string]struct{ args, env string }{
		"unknown command 'start'":                   {"start", ""},
		"unknown server 'oracle'":                   {"up redis oracle", ""},
		"unknown server 'mongo'":                    {"env mongo", ""},
		"a number from 0 to 99":                     {"env", "ONCEMILL_SERVICES_INSTANCE=100"},
		"found none of micromamba, mamba and conda": {"up redis", ""},
	} {
		cmd := exec.CommandContext(t.Context(), script, strings.Fields(c.args)...)
		cmd.Env = append([]string{"PATH=" + bare, "ONCEMILL_SERVICES_HOME=" + t.TempDir()}, strings.Fields(c.env)...)
		out, err := cmd.CombinedOutput()
		assert.Error(t, err, want)
		assert.Contains(t, string(out), want)
	}
}
