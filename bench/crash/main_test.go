//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// TestMain lets the test binary serve as a worker.
func TestMain(m *testing.M) {
	if encoded, ok := os.LookupEnv(workerVariable); ok {
		os.Exit(workerMain(encoded))
	}
	// A worker never exits by itself, so this is how its data race fails a run.
	if err := os.Setenv("GORACE", "halt_on_error=1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// outcome is what the command left behind.
type outcome struct {
	status         int
	stdout, stderr string
}

func crash(t *testing.T, broker, db, flags string) outcome {
	t.Helper()
	var stdout bytes.Buffer
	var stderr lockedBuffer
	status := command(t.Context(), append([]string{"-broker", broker, "-db", db}, strings.Fields(flags)...), &stdout, &stderr)
	return outcome{status, stdout.String(), stderr.text.String()}
}

// require returns the report of a run that went to its end with this status.
func (o outcome) require(t *testing.T, status int) (rep report) {
	t.Helper()
	t.Log(o.stderr, o.stdout)
	require.Equal(t, status, o.status)
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &rep))
	require.True(t, rep.Finished)
	require.Zero(t, rep.Crashes)
	return rep
}

func TestEveryCountIsZeroOnEachBroker(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		broker           testenv.Service
		db, guard, cache string
	}{
		{testenv.Kafka, testdb.Postgres, guardQueued, ""},
		{testenv.RabbitMQ, testdb.MySQL, guardSingle, cacheMemory},
		{testenv.RocketMQ, testdb.MySQL, guardBatch, ""},
	} {
		t.Run(string(c.broker), func(t *testing.T) {
			t.Parallel()
			db := testdb.Open(t, testdb.URL(t, c.db))
			out := crash(t, testenv.URL(t, c.broker), db.URL, "-orders 600 -kills 8 -faults 7 -guard "+c.guard+" -cache="+c.cache)
			rep := out.require(t, 0)
			for _, count := range []string{"lost", "doubled", "phantom", "reordered", "stuck"} {
				assert.Contains(t, out.stdout, `"`+count+`":0,`)
			}
			assert.True(t, rep.Ordered)
			assert.EqualValues(t, 600, rep.Orders)
			assert.EqualValues(t, 660, rep.Submissions)
			assert.Positive(t, rep.RolledBack)
			assert.Greater(t, rep.Deliveries, rep.Submissions+rep.Orders, "the kills cause repeats")
			assert.EqualValues(t, 8, rep.Kills)
			assert.Len(t, rep.Faults, 15, "each kind took effect")
			assert.Positive(t, rep.PerOrder)
			for _, r := range roles {
				assert.Positive(t, rep.PeakRSS[r], r)
			}
		})
	}
}

func TestFailingHandlersLeaveOnlyThePlantedLetters(t *testing.T) {
	t.Parallel()
	// The modes differ from those that each broker has in the test above.
	for _, c := range []struct {
		broker    testenv.Service
		db, guard string
	}{
		{testenv.Kafka, testdb.MySQL, guardBatch},
		{testenv.RabbitMQ, testdb.Postgres, guardGroup},
		{testenv.RocketMQ, testdb.Postgres, guardSingle},
	} {
		t.Run(string(c.broker), func(t *testing.T) {
			t.Parallel()
			rep := crash(t, testenv.URL(t, c.broker), testdb.URL(t, c.db),
				"-orders 700 -kills 3 -faults 1 -restarts 1 -flaky 20 -bad 2 -fatal 1 -outages 1 -guard "+c.guard).require(t, 0)
			assert.Zero(t, rep.findings)
			assert.True(t, rep.Ordered)
			assert.Equal(t, scenario{Flaky: 20, Bad: 2, Fatal: 1, Outages: 1}, rep.Planted)
			assert.Empty(t, rep.Missed)
			assert.EqualValues(t, 3, rep.Seen.Letters)
			assert.EqualValues(t, 4, rep.Kills, "the outage has one of its own")
			assert.Equal(t, 1, rep.Faults["restart:consumer"])
		})
	}
}

func TestRequeueingFailsTheAudit(t *testing.T) {
	t.Parallel()
	rep := crash(t, testenv.URL(t, testenv.RabbitMQ), testdb.URL(t, testdb.Postgres),
		"-orders 200 -kills 0 -faults 0 -flaky 10 -bad 2 -guard requeue").require(t, exitViolation)
	assert.Positive(t, rep.Reordered)
	assert.EqualValues(t, 2, rep.Unparked)
	assert.Len(t, rep.Missed, 3, "nothing waited")
}

func TestControlsFailTheAudit(t *testing.T) {
	t.Parallel()
	for guard, flaw := range map[string]func(findings) int64{
		guardNone:      func(f findings) int64 { return f.Doubled },
		guardSplit:     func(f findings) int64 { return f.Lost },
		guardWatermill: func(f findings) int64 { return f.Doubled },
	} {
		t.Run(guard, func(t *testing.T) {
			t.Parallel()
			rep := crash(t, testenv.URL(t, testenv.RabbitMQ), testdb.URL(t, testdb.Postgres),
				"-orders 200 -kills 4 -faults 0 -guard "+guard).require(t, exitViolation)
			assert.Positive(t, flaw(rep.findings))
			assert.Zero(t, rep.Stuck, "the run was not merely cut short")
		})
	}
}

func TestKilledServers(t *testing.T) {
	t.Parallel()
	// PostgreSQL is the broker too, since it restarts far sooner than the others.
	db, cache := testenv.Private(t, testenv.Postgres).URL(), testenv.Private(t, testenv.Redis).URL()
	rep := crash(t, db, db, "-orders 400 -kills 0 -faults 0 -guard group -kill-servers -cache "+cache).require(t, 0)
	assert.Equal(t, map[string]int{"kill-server:postgres": 1, "kill-server:redis": 1}, rep.Faults)
	assert.Equal(t, "redis", rep.Cache)
}

func TestBadInputIsRefusedBeforeAnythingConnects(t *testing.T) {
	t.Parallel()
	// The port is one that this test holds, and no server of scripts/services.
	addr := listen(t).Addr().String()
	broker, db := "amqp://u:hunter2@"+addr, "postgres://u:hunter2@"+addr+"/d"
	for flags, want := range map[string]string{
		"-guard best":                       "use one of single, group, batch",
		"-orders 0":                         "-orders must be from 1",
		"-orders 10":                        "faults need -orders",
		"-kills -1":                         "must be from 0",
		"-lease 1ms":                        "-lease must be",
		"-flaky -1":                         "must be from 0",
		"-outages -1":                       "must be from 0",
		"-orders 1000 -flaky 100 -bad 1":    "one in 10",
		"-orders 500 -outages 1":            "faults need -orders 584",
		"-outages 1 -outage 2m":             "less than -patience",
		"-attempts 0":                       "-attempts must be",
		"-guard requeue":                    "needs -flaky",
		"-guard none -fatal 1":              "takes no -flaky",
		"-ship 101":                         "-ship must be",
		"-cache disk":                       "-cache must be",
		"-guard none -cache memory":         "takes no -cache",
		"-guard split -kills 1":             "needs -kills 4",
		"-broker memory://":                 "several processes can share",
		"-broker amqp://u:hunter2/@" + addr: "percent-encoded",
		"-kill-servers":                     "cannot kill the server",
		"-move-to memory://":                "-move-to must be a server",
		"-move-to " + broker:                "another broker",
		"-move-to kafka://" + addr + " -wipe-broker": "separate runs",
		"-naive":                     "needs -move-to, -wipe-broker or -failover",
		"-failover":                  "needs a cluster",
		"-db-failovers 2":            "-db-failovers needs -failover",
		"-failover -resume-within 0": "above 0",
		"-failover -kill-servers":    "-failover needs a real -guard",
		"-rolls -1":                  "must be from 0",
		"-resume run -wipe-broker":   "-resume takes no",
		"-wipe-broker":               "cannot wipe the server",
		"-wipe-broker -guard none":   "need a real -guard",
		"-wipe-broker -bad 1":        "-wipe-broker takes no",
		"now":                        "only flags",
	} {
		out := crash(t, broker, db, flags)
		assert.Equal(t, exitTrouble, out.status, flags)
		assert.Contains(t, out.stderr, want, flags)
		assert.NotContains(t, out.stderr, "hunter2", flags)
		assert.Empty(t, out.stdout, flags)
	}
}
