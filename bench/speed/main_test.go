package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/services"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

const childVariable = "ONCEMILL_SPEED_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		main()
	}
	m.Run()
}

// speed runs the command in a process of its own.
func speed(t *testing.T, env []string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = slices.Concat(os.Environ(), []string{childVariable + "=1"}, env)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	err := cmd.Run()
	require.NotNil(t, cmd.ProcessState, err)
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

var tiny = []string{"-scale", "0.0005", "-window", "32"}

// stockRaces is for the baselines whose stock clients have data races of their own.
var stockRaces = []string{"GORACE=exitcode=0"}

func TestEverySuiteRunsOnEveryBackend(t *testing.T) {
	for _, s := range suites {
		for _, backend := range s.backends {
			t.Run(s.names[0]+"/"+string(backend), func(t *testing.T) {
				t.Parallel()
				testenv.URL(t, backend)
				if !slices.Contains(databases, backend) {
					testenv.URL(t, testenv.Postgres)
				}
				want := s.names
				var env []string
				switch want[0] {
				case "cached":
					testenv.URL(t, testenv.Redis)
				case "latency":
					want = []string{"latency-p50", "latency-p99"}
				case "waiting":
					want = []string{"waiting", "waiting-memory", "overdue", "overdue-memory"}
				case "reconcile":
					want = []string{"reconcile", "reconcile-memory", "reconcile-large", "reconcile-large-memory"}
				case "relay", "consume":
					env = stockRaces
				}

				stdout, stderr, status := speed(t, env, slices.Concat(tiny, []string{"-json", "-only", strings.Join(s.names, ","), "-backend", string(backend)})...)
				require.Zero(t, status, stderr)
				var got []string
				for line := range strings.Lines(stdout) {
					var r result
					require.NoError(t, json.Unmarshal([]byte(line), &r))
					got = append(got, r.Name)
					checkResult(t, r, backend)
				}
				assert.Equal(t, want, got)
			})
		}
	}
}

func checkResult(t *testing.T, r result, backend services.Name) {
	t.Helper()
	assert.Equal(t, string(backend), r.Backend)
	assert.NotZero(t, r.Ours)
	assert.NotZero(t, r.Scale, "a smoke run must say so")
	if targetOf(r.Name, r.Backend) == 0 {
		return
	}
	require.Len(t, r.OursRounds, minRounds)
	require.Len(t, r.BaselineRounds, minRounds)
	assert.Equal(t, slices.Sorted(slices.Values(r.OursRounds))[2], r.Ours)
	assert.Equal(t, slices.Sorted(slices.Values(r.BaselineRounds))[2], r.Baseline)
	assert.InEpsilon(t, r.Ours/r.Baseline, r.Ratio, 1e-9)
	assert.Positive(t, r.OursAllocs)
}

func TestRelaysFromMySQL(t *testing.T) {
	t.Parallel()
	testenv.URL(t, testenv.MySQL)
	testenv.URL(t, testenv.RabbitMQ)
	stdout, stderr, status := speed(t, stockRaces, slices.Concat(tiny, []string{"-json", "-only", "relay", "-backend", "rabbitmq", "-db", "mysql"})...)
	require.Zero(t, status, stderr)
	var r result
	require.NoError(t, json.Unmarshal([]byte(stdout), &r))
	checkResult(t, r, services.RabbitMQ)
}

func TestOneComparisonAsATableWithAProfile(t *testing.T) {
	t.Parallel()
	testenv.URL(t, testenv.Postgres)
	profile := filepath.Join(t.TempDir(), "cpu.prof")
	stdout, stderr, status := speed(t, nil, slices.Concat(tiny, []string{"-only", "batch", "-backend", "postgres", "-rising-ids", "-cpuprofile", profile})...)
	require.Zero(t, status, stderr)
	assert.Regexp(t, `^A smoke run.*\nname +backend.*\nbatch +postgres +msg/s .* 10 (met|MISSED) .*\n$`, stdout)
	info, err := os.Stat(profile)
	require.NoError(t, err)
	assert.Positive(t, info.Size())
}

func TestBadInputIsRefused(t *testing.T) {
	t.Setenv(services.MySQL.Variable(), "")
	t.Setenv(services.Postgres.Variable(), "mysql://user:secret@127.0.0.1:1/db")
	for args, want := range map[string]string{
		"-only fast":                    `there is no "fast"`,
		"-backend sqlite":               `there is no "sqlite"`,
		"-only hot -backend kafka":      "nothing that -only names",
		"-rounds 4":                     "at least 5",
		"-round 0s":                     "-round must",
		"-scale NaN":                    "-scale must",
		"-group-size 1":                 "-group-size must",
		"-window 0":                     "-window must",
		"-db kafka":                     "-db must",
		"guard":                         "unexpected argument",
		"-chart missing.json":           "missing.json",
		"-only guard -backend mysql":    "ONCEMILL_TEST_MYSQL_URL is not set",
		"-only guard -backend postgres": "must start with postgres://",
	} {
		var stdout, stderr bytes.Buffer
		assert.Equal(t, exitTrouble, command(t.Context(), strings.Fields(args), &stdout, &stderr), args)
		assert.Contains(t, stderr.String(), want)
		assert.NotContains(t, stderr.String(), "secret")
		assert.Empty(t, stdout.String())
	}
}

func TestCommitsThatAreNotDurableAreRefused(t *testing.T) {
	t.Setenv(services.Postgres.Variable(), testdb.WithOption(t, testenv.URL(t, testenv.Postgres), "synchronous_commit", "off"))
	_, err := testJob(t, services.Postgres).openDatabase(t.Context(), services.Postgres)
	assert.ErrorContains(t, err, "not durable")
}
