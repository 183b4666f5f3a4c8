package main

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestEveryCommandAndFlagHasHelpAndDocs(t *testing.T) {
	docs, err := os.ReadFile("../../docs/cli.md")
	require.NoError(t, err)
	var walk func(cmd *cobra.Command)
	walk = func(cmd *cobra.Command) {
		if cmd.Name() == "completion" {
			return
		}
		path := strings.Fields(cmd.CommandPath())[1:]
		assert.Contains(t, cli{t: t}.ok(append(path, "--help")...), "Usage:\n  "+cmd.CommandPath())
		assert.Contains(t, string(docs), cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			assert.Contains(t, string(docs), "--"+f.Name)
		})
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	walk(new(app).rootCommand())
}

func TestCompletion(t *testing.T) {
	c := cli{t: t}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		assert.Contains(t, c.ok("completion", shell), "__complete")
	}
	c.exits(exitUsage, "completion", "tcsh")
	assert.Contains(t, c.ok("__complete", "dead", "re"), "replay\t")
	assert.Contains(t, c.ok("__complete", "dead", "list", "--source", ""), "consumer\noutbox\n")
}

func TestBadCommandLines(t *testing.T) {
	db := "--db=sqlite:" + filepath.Join(t.TempDir(), "absent.db")
	for line, want := range map[string]string{
		"stat":                                       "Did you mean this?",
		"dead":                                       "needs one of discard, list, replay, show",
		"dead repaly":                                "did you mean replay?",
		"stats":                                      "no database: pass --db",
		"doctor":                                     "no database: pass --db",
		"stats --nope":                               "unknown flag: --nope",
		"stats --db=":                                "--db is empty",
		"stats --db=oracle://x":                      `unknown database scheme "oracle"`,
		"stats --table-prefix=A;b DB":                "--table-prefix \"A;b\" must be",
		"stats -c /no/such.yaml":                     "no such file",
		"trace DB":                                   "takes one BIZID",
		"trace --quoted x DB":                        "double quotes",
		"trace DB " + strings.Repeat("x", 256):       "1 to 255 bytes",
		"dead show 12 DB":                            "write d12",
		"dead list --limit 0 DB":                     "from 1 to 1000",
		"dead list --after x DB":                     "write d12",
		"dead list --source inbox DB":                "want consumer or outbox",
		"dead discard --yes DB":                      "in one way",
		"dead discard d1 --all --yes DB":             "in one way",
		"dead discard --topic=t --biz-id= DB":        "--biz-id is empty",
		"prune --older-than 90 DB":                   "with a unit",
		"prune --older-than 0d DB":                   "above 0",
		"prune --older-than -1h DB":                  "above 0",
		"prune --older-than 213504d DB":              "below 292 years",
		"reshard DB":                                 `"shards" not set`,
		"reshard --shards 0 DB":                      "from 1 to 256",
		"migrate --print":                            "needs a database URL, or --dialect",
		"migrate --print --from 9 DB":                "no schema version 9",
		"migrate --dialect mysql DB":                 "go with --print",
		"import --table t DB":                        `"consumer" not set`,
		"import --table t --consumer c --where x DB": "not COLUMN=VALUE",
		"relay DB":                                   "needs a real broker",
		"relay --broker memory:// DB":                "needs a real broker",
		"console --listen 8080 DB":                   "not HOST:PORT",
	} {
		got := cli{t: t}.exits(exitUsage, strings.Fields(strings.Replace(line, "DB", db, 1))...)
		assert.Contains(t, got.err, want, line)
		assert.Empty(t, got.out, line)
	}
}

func TestOnlyMigrateCreatesAnything(t *testing.T) {
	path := filepath.Join(t.TempDir(), "typo.db")
	c := cli{t: t, always: []string{"--db", "sqlite:" + path}}
	c.exits(exitUnreachable, "stats")
	c.exits(exitUnreachable, "prune", "--yes")
	c.exits(exitUnhealthy, "doctor")
	assert.NoFileExists(t, path)

	db := testdb.New(t, testdb.SQLite)
	got := on(t, db).exits(exitFailed, "dead", "replay", "--all", "--yes", "--json")
	assert.JSONEq(t, `{"exitCode": 1, "error": "the database has no table oncemill_meta: run oncemill migrate, or check the URL and --table-prefix"}`, got.err)
	assert.Equal(t, 1, db.Count("sqlite_master"))
}

func TestFlagThenEnvironmentThenFile(t *testing.T) {
	printed := func(args ...string) string { return cli{t: t}.ok(append([]string{"migrate", "--print"}, args...)...) }
	t.Setenv("ONCEMILL_CONFIG", "testdata/oncemill.yaml")
	assert.Regexp(t, `shop_idempotent_record_3 \(\s+consumer +bytea`, printed())
	t.Setenv("ONCEMILL_DATABASE_URL", "mysql://unused/shop")
	t.Setenv("ONCEMILL_DATABASE_TABLE_PREFIX", "env_")
	assert.Regexp(t, `env_idempotent_record_3 \(\s+consumer +VARBINARY`, printed())
	assert.Regexp(t, ` idempotent_record \(\s+consumer +BLOB`, printed("--db", "sqlite:unused", "--table-prefix=", "--shards=1"))

	for file, want := range map[string]string{
		"database:\n  table_prefx: a_\n": `:2: unknown database setting "table_prefx"; did you mean table_prefix?`,
		"database:\n  shards: 1,000\n":   ":2: shards: want a number from 1 to 256",
		"broker:\n  pasword: x\n":        `:2: unknown broker setting "pasword"`,
	} {
		assert.Contains(t, cli{t: t}.exits(exitUsage, "migrate", "--print", "-c", writeFile(t, file)).err, want)
	}
}

func TestNoOutputHoldsAPassword(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t"
	for _, service := range []testenv.Service{testenv.Postgres, testenv.MySQL} {
		url := strings.Replace(testenv.URL(t, service), "@", secret+"@", 1)
		for code, lines := range map[int][][]string{
			exitUnreachable: {{"stats", "--db", url}},
			exitUnhealthy:   {{"doctor", "--db", url, "--broker", url}},
			exitUsage:       {{url}, {"dead", url}, {"stats", url}, {"stats", "-db=" + url}, {"stats", "-c", url}, {"stats", "--db", strings.Replace(url, "@", "#@", 1)}},
		} {
			for _, line := range lines {
				got := cli{t: t}.exits(code, line...)
				assert.NotContains(t, got.out+got.err, secret)
			}
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestLostOutputIsAFailure(t *testing.T) {
	var errs buffer
	assert.Equal(t, exitFailed, run(t.Context(), []string{"migrate", "--print", "--dialect=mysql"}, streams{out: fullDisk{}, err: &errs}))
	assert.Equal(t, "oncemill: no space left\n", errs.String())
}

func TestLogsAreInert(t *testing.T) {
	for _, asJSON := range []bool{false, true} {
		var logs buffer
		a := app{streams: streams{err: &logs}, flags: globalFlags{json: asJSON}}
		valid := strings.ToValidUTF8(hostile, "")
		a.newLogger().Warn("parked", slog.String("bizId", valid), slog.Any("error", errors.New(valid)))
		requireInert(t, logs.String())
		assert.Equal(t, 2, strings.Count(logs.String(), "forged"))
	}
}

func FuzzSpan(f *testing.F) {
	for _, seed := range []string{"90d", "36h", "1ns", "106751d", "106752d", "213504d", "-1d", "1.5d", "d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var s, again span
		if s.Set(text) != nil {
			return
		}
		require.Positive(t, time.Duration(s))
		require.NoError(t, again.Set(s.String()))
		require.Equal(t, s, again)
		if strings.HasSuffix(text, "d") {
			require.Equal(t, strings.TrimLeft(text, "0"), s.String())
		}
	})
}
