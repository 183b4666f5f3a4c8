package adapters

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// cleanEnvironment hides any broker variables of the person who runs the tests.
func cleanEnvironment(t *testing.T) {
	t.Helper()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "ONCEMILL_BROKER") || name == "ONCEMILL_ROUTES" {
			t.Setenv(name, "")
		}
	}
}

func load(t *testing.T, yaml string) (Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "oncemill.yaml")
	require.NoError(t, os.WriteFile(path, []byte(yaml), 0o600))
	return LoadConfig(path)
}

func TestLoadConfigReadsTheSampleHoweverItWasSaved(t *testing.T) {
	cleanEnvironment(t)
	data, err := os.ReadFile("testdata/oncemill.yaml")
	require.NoError(t, err)
	sample := string(data)
	for _, text := range []string{
		sample,
		"\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"---\n" + sample + "---\n",
		strings.Replace(sample, "tls:\n    server_name", "tls_server_name", 1),
		strings.Replace(sample, "no_auto_create: true", "no_auto_create: Yes", 1),
		"x-base: &base\n  username: orders\n  max_in_flight: 1\n" + strings.Replace(sample, "username: orders", "<<: *base", 1),
	} {
		cfg, err := load(t, text)
		require.NoError(t, err, text)
		assert.Equal(t, Config{
			URL:          "amqps://rabbit-1.example.com,rabbit-2.example.com/shop",
			Username:     "orders",
			Password:     "0123 café",
			MaxInFlight:  1024,
			NoAutoCreate: true,
			NackDelay:    250 * time.Millisecond,
			TLS:          TLSConfig{ServerName: "rabbit.example.com"},
			Options:      map[string]string{"single_active_consumer": "true"},
		}, cfg, text)
	}
}

func TestPrecedence(t *testing.T) {
	cleanEnvironment(t)
	t.Setenv("ONCEMILL_BROKER_MAX_IN_FLIGHT", "3")
	t.Setenv("ONCEMILL_BROKER_CLOSE_TIMEOUT", "3s")
	t.Setenv("ONCEMILL_BROKER_OPTIONS_HEARTBEAT", "3s")
	t.Setenv("ONCEMILL_BROKER_TLS_INSECURE_SKIP_VERIFY", "false")
	t.Setenv("ONCEMILL_BROKER_PASSWORD", "")
	cfg, err := load(t, `
broker:
  url: amqps://ann:url@host?max_in_flight=1&close_timeout=1s&publish_timeout=1s&connect_timeout=1s&tls_insecure_skip_verify=true
  password: 0123
  max_in_flight: 2
  close_timeout: 2s
  publish_timeout: 2s
  options: {heartbeat: 2s}
`)
	require.NoError(t, err)
	cfg.MaxInFlight = 4

	s, err := settingsFor(cfg)
	require.NoError(t, err)
	assert.Equal(t, 4, s.MaxInFlight, "code beats the environment")
	assert.Equal(t, 3*time.Second, s.CloseTimeout, "the environment beats the file")
	assert.Equal(t, "3s", s.Options["heartbeat"])
	assert.Equal(t, 2*time.Second, s.PublishTimeout, "the file beats the URL")
	assert.Equal(t, "0123", s.Password, "an empty variable is unset")
	assert.Equal(t, time.Second, s.ConnectTimeout, "the URL beats the default")
	assert.False(t, s.TLS.InsecureSkipVerify, "an explicit false beats the URL")
}

func TestBadFileIsNamedWithoutThePassword(t *testing.T) {
	cleanEnvironment(t)
	for text, want := range map[string]string{
		"broker:\n  pasword: " + secret:                         `oncemill.yaml:2: unknown broker setting "pasword"; did you mean password?`,
		"broker:\n  pasword:":                                   `"pasword"`,
		"broker:\n  heartbeat: 5s":                              "go under options",
		"broker:\n  tls: true":                                  "tls_enabled",
		"broker:\n  tls:\n    cafile: x":                        "did you mean tls_ca_file?",
		"brokr:\n  url: x":                                      `oncemill.yaml:1: unknown section "brokr"`,
		"brokers:\n  kafka: {url: 'kafka://host'}":              "or call LoadBrokers",
		"broker: amqp://ann:" + secret + "@host":                "broker must hold lines",
		"amqp://ann:" + secret + "@host":                        "the file must hold lines",
		"broker:\n  url: ann:" + secret + "@host":               "oncemill.yaml:2: the URL must start",
		"broker:\n  url: [a, b]":                                "single value",
		"broker:\n  max_in_flight: 1,024":                       "max_in_flight: want a whole number",
		"broker:\n  nack_delay: 100":                            "with a unit",
		"broker:\n  password: *" + secret:                       "starts with *",
		"broker:\n  password: !" + secret:                       "quote it",
		"broker:\n  password: &" + secret:                       "quote it",
		"broker: {password:" + secret + "}":                     `"password..."`,
		"broker:\n  password: " + secret + "\n  password: b":    `"password" is set twice, first on line 2`,
		"broker:\n  tls_enabled: true\n  tls: {enabled: false}": "set twice",
		"broker:\n\turl: x":                                     "line 2 is indented with a tab",
		"broker:\n  url:\u00a0x\n  username: y":                 "line 2 has a no-break space",
		"# nothing\n":                                           "holds no settings",
		"broker: {}\n---\nbroker: {}":                           "second YAML document",
		"broker: &loop\n  options: *loop":                       "refers to itself",
		strings.Repeat("#\n", 1<<20):                            "larger than the limit",
	} {
		_, err := load(t, text)
		require.ErrorContains(t, err, want, "%.80s", text)
		assert.NotContains(t, err.Error(), secret)
	}
	_, err := LoadConfig("testdata/missing.yaml")
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestMisspeltVariableIsNamed(t *testing.T) {
	cleanEnvironment(t)
	t.Setenv("ONCEMILL_BROKER_PASWORD", secret)
	_, err := LoadConfig("")
	require.ErrorContains(t, err, "ONCEMILL_BROKER_PASWORD")
	assert.NotContains(t, err.Error(), secret)
}

func TestOthersVariablesAreLeftAlone(t *testing.T) {
	cleanEnvironment(t)
	t.Setenv("ONCEMILL_DATABASE_URL", "sqlite:shop.db")
	t.Setenv("ONCEMILL_BROKER_SERVICE_HOST", "127.0.0.1")
	t.Setenv("ONCEMILL_BROKER_PORT_5672_TCP", "tcp://127.0.0.1:5672")
	cfg, err := LoadConfig("")
	require.NoError(t, err)
	assert.Zero(t, cfg)
}
