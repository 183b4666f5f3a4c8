package metrics_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/telemetry/metrics"
)

const (
	dashboardPath = "../../compose/grafana/dashboard.json"
	alertsPath    = "../../compose/prometheus/alerts.yaml"
	ruleTestsPath = "../../compose/prometheus/alerts_test.yaml"
)

func promtool(t *testing.T, stdin string, args ...string) (string, error) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		const missing = "promtool is not on the PATH: it comes with Prometheus"
		require.NotEqual(t, "true", os.Getenv("CI"), missing)
		t.Skip(missing)
	}
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	out, err := promtool(t, "", "check", "rules", alertsPath)
	require.NoError(t, err, out)
	out, err = promtool(t, "", "test", "rules", ruleTestsPath)
	require.NoError(t, err, out)

	dir := t.TempDir()
	write(t, dir, "alerts.yaml", strings.Replace(read(t, alertsPath), "> 120", "> 12000", 1))
	out, err = promtool(t, "", "test", "rules", write(t, dir, "test.yaml", read(t, ruleTestsPath)))
	require.Error(t, err, "a rule that cannot fire must fail its test")
	assert.Contains(t, out, "OncemillOutboxStalled")
}

func TestDashboardQueriesParse(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, dashboardPath)), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	rules := []string{"groups:\n- name: dashboard\n  rules:"}
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			rules = append(rules, "  - record: q"+strings.Repeat("x", len(rules))+"\n    expr: |\n      "+strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	out, err := promtool(t, "", "check", "rules", write(t, t.TempDir(), "rules.yaml", strings.Join(rules, "\n")))
	require.NoError(t, err, out)
}

func TestPromtoolAcceptsTheExposition(t *testing.T) {
	t.Parallel()
	m, reg := newMetrics(t, metrics.Config{})
	require.NoError(t, m.Watch(testdb.New(t, testdb.SQLite).Store(store.Config{})))
	m.Observe(t.Context(), oncemill.Event{Kind: oncemill.EventApplied, Key: oncemill.Key{Consumer: "\xff\x00\"}\n\\库存"}})
	m.Observe(t.Context(), oncemill.Event{Kind: oncemill.EventPublished, Topic: "\xc3("})
	out, err := promtool(t, exposition(t, reg), "check", "metrics")
	require.NoError(t, err, out)
}
