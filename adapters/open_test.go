package adapters

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/broker/driver"
)

const secret = "hunter2"

// settingsFor returns what a driver would be given for cfg. It dials nothing.
func settingsFor(cfg Config) (got driver.Settings, err error) {
	_, err = Open(context.Background(), cfg, Driver(driver.New(driver.Spec{
		Schemes:    []string{"amqp", "amqps", "memory"},
		TLSSchemes: []string{"amqps"},
		Options:    []string{"heartbeat", "single_active_consumer"},
		Open: func(_ context.Context, s driver.Settings) (driver.Conn, error) {
			got = s
			return nil, nil
		},
	})))
	return got, err
}

func TestZeroConfigIsTheMemoryBrokerWithDefaults(t *testing.T) {
	s, err := settingsFor(Config{})
	require.NoError(t, err)
	assert.Equal(t, "memory", s.URL.Scheme)
	assert.Equal(t, 64, s.MaxInFlight)
	assert.True(t, s.AutoCreate)
	assert.Nil(t, s.TLS)
	assert.NotNil(t, s.Logger)
}

func TestURLSuppliesWhatFieldsLeaveUnset(t *testing.T) {
	options := map[string]string{"heartbeat": "3s"}
	s, err := settingsFor(Config{
		URL:         " AMQP://ann:p%40ss%2F@one:1,two,[::1]:3/shop?max_in_flight=8&publish_timeout=2s&heartbeat=9s&single_active_consumer=true\n",
		Username:    "bob",
		MaxInFlight: 16,
		Options:     options,
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"one:1", "two", "[::1]:3"}, s.Hosts)
	assert.Equal(t, "bob", s.Username)
	assert.Equal(t, "p@ss/", s.Password)
	assert.Equal(t, url.UserPassword("bob", "p@ss/"), s.URL.User)
	assert.Equal(t, 16, s.MaxInFlight)
	assert.Equal(t, 2*time.Second, s.PublishTimeout)
	assert.Equal(t, driver.Options{"heartbeat": "3s", "single_active_consumer": "true"}, s.Options)
	assert.Equal(t, "heartbeat=3s&single_active_consumer=true", s.URL.RawQuery)
	assert.Len(t, options, 1, "Open changed the caller's map")
}

func TestAnyTLSSettingSwitchesTLSOn(t *testing.T) {
	for _, cfg := range []Config{
		{URL: "amqps://host"},
		{URL: "amqp://host?tls_enabled=true"},
		{URL: "amqp://host", TLS: TLSConfig{ServerName: "other"}},
	} {
		s, err := settingsFor(cfg)
		require.NoError(t, err)
		require.NotNil(t, s.TLS)
		assert.False(t, s.TLS.InsecureSkipVerify)
	}
}

func TestBadConfigIsNamedWithoutThePassword(t *testing.T) {
	const base = "amqp://ann:" + secret + "@host"
	for _, tc := range []struct {
		cfg  Config
		want string
	}{
		{Config{URL: "nats://ann:" + secret + "@host"}, `scheme "nats": those passed to Open serve amqp, amqps, memory`},
		{Config{URL: "ann:" + secret + "@host"}, "must start with a scheme"},
		{Config{URL: "amqp://ann:" + secret}, "address 1"},
		{Config{URL: "amqp://ann:12/" + secret + "@host"}, "%2F"},
		{Config{URL: "amqp://ann:12?" + secret + "@host"}, "%3F"},
		{Config{URL: "amqp://ann:12#" + secret + "@host"}, "%23"},
		{Config{URL: "amqp://ann:%zz" + secret + "@host"}, "percent-encode"},
		{Config{URL: base + ":70000"}, "address 1"},
		{Config{URL: base + ",,other"}, "address 2"},
		{Config{URL: base + "?max_in_fligth=1"}, `"max_in_fligth"; did you mean max_in_flight?`},
		{Config{URL: base + "?colour=red"}, "its options are heartbeat, single_active_consumer"},
		{Config{URL: base + "?password:" + secret}, `"password..."`},
		{Config{URL: base + "?nack_delay=5"}, "nack_delay in the URL: want a duration"},
		{Config{URL: base + "?heartbeat=1s&heartbeat=2s"}, "more than once"},
		{Config{URL: base + "?a=1;b=2"}, "query is malformed"},
		{Config{URL: base, Options: map[string]string{"password": secret}}, "password is a setting of its own"},
		{Config{URL: base, MaxInFlight: 65536}, "MaxInFlight"},
		{Config{URL: base, MaxInFlight: -1}, "MaxInFlight"},
		{Config{URL: base, NackDelay: time.Minute, MaxNackDelay: time.Second}, "MaxNackDelay"},
		{Config{URL: base, CloseTimeout: -1}, "CloseTimeout"},
		{Config{URL: base, TLS: TLSConfig{CAFile: "testdata/oncemill.yaml"}}, "holds no PEM certificate"},
		{Config{URL: base, TLS: TLSConfig{CAFile: "testdata/missing.pem"}}, "missing.pem"},
		{Config{URL: base, TLS: TLSConfig{KeyFile: "key.pem"}}, "set together"},
	} {
		_, err := settingsFor(tc.cfg)
		require.ErrorContains(t, err, tc.want, tc.cfg.URL)
		assert.NotContains(t, err.Error(), secret)
	}
}

func TestPrintedConfigHidesSecrets(t *testing.T) {
	cfg := Config{URL: "amqp://ann:" + secret + "@host/shop?token=" + secret, Password: secret}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v", cfg, &cfg, cfg)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("starting", "broker", cfg)
	assert.Equal(t, 4, strings.Count(out.String(), "amqp://host/shop"))
	assert.NotContains(t, out.String(), secret)
}

func FuzzURL(f *testing.F) {
	f.Add("", "", "host:5672/shop?heartbeat=5s")
	f.Add("1/", "?", "a:1,b:2")
	f.Add("%", "@#", "[::1]:5672?max_in_flight=0")
	f.Fuzz(func(t *testing.T, before, after, rest string) {
		if strings.Contains(strings.ToLower(before+after+rest), "hunt") || strings.Contains(rest, "tls_") {
			return // the secret would not be secret, or a file would be read
		}
		cfg := Config{URL: "amqp://ann:" + before + secret + after + "@" + rest}
		require.NotContains(t, cfg.String(), secret)
		s, err := settingsFor(cfg)
		if err != nil {
			require.NotContains(t, err.Error(), secret)
			return
		}
		require.NotContains(t, s.URL.Host+s.URL.Path, secret)
		require.Positive(t, s.MaxInFlight)
	})
}
