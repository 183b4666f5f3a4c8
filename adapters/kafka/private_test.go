package kafka_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// These share one private server, and one kill, because a JVM is slow to start.
func TestOnAPrivateServer(t *testing.T) {
	t.Parallel()
	server := testenv.Reserve(t, testenv.Kafka)
	server.Configure("log.cleaner.backoff.ms=200")
	server.Start()
	t.Run("Security", func(t *testing.T) { testSecurity(t, server.Ctl("security")) })

	target := targetAt(server.URL())
	t.Run("EmptyBatchIsPassedOver", func(t *testing.T) { testEmptyBatch(t, target) })
	p := newPipeline(t, target)
	running := p.start(t, "a", p.copy)
	p.feed(t, 100)
	p.awaitOutputs(t, 100)

	adaptertest.RunRestart(t, target, func() {
		p.feed(t, 400)
		server.Kill()
	}, server.Start)

	t.Run("ProcessOutlivesTheRestart", func(t *testing.T) {
		p.feed(t, 100)
		p.audit(t)
		assert.NoError(t, running.stop(t))
	})
}

func testSecurity(t *testing.T, listeners string) {
	info := map[string]string{}
	for line := range strings.Lines(listeners) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		info[name] = value
	}
	at := func(listener, password, mechanism string, tls adapters.TLSConfig) adaptertest.Target {
		u := url.URL{Scheme: "kafka", Host: info[listener]}
		if password != "" {
			u.User, u.RawQuery = url.UserPassword(info["user"], password), "sasl_mechanism="+mechanism
		}
		return adaptertest.Target{URL: u.String(), Driver: kafka.Driver(), Configure: func(cfg *adapters.Config) { cfg.TLS = tls }}
	}
	const wrong = "wr0ng pass/é\x07"
	right, none := info["password"], adapters.TLSConfig{}
	trusting := adapters.TLSConfig{CAFile: info["cert"]}

	for name, target := range map[string]adaptertest.Target{
		"Plain":             at("sasl", right, "plain", none),
		"Scram256":          at("sasl", right, "SCRAM-SHA-256", none),
		"DefaultOverTLS":    at("sasl_tls", right, "", trusting),
		"PlainOverTLS":      at("sasl_tls", right, "plain", trusting),
		"ClientCertificate": at("mtls", "", "", adapters.TLSConfig{CAFile: info["cert"], CertFile: info["cert"], KeyFile: info["key"]}),
	} {
		t.Run(name, func(t *testing.T) {
			broker, topic := target.Open(t, onePartition), testenv.Name("topic")
			require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed(name, "k")))
			assert.Equal(t, name, adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, name)).UUID)
		})
	}

	for name, c := range map[string]struct {
		target adaptertest.Target
		want   string
		// A broker that hangs up with no reason given looks like one that is down.
		mayLookDown bool
	}{
		"WrongPlainPassword":  {target: at("sasl", wrong, "plain", none), want: "log in as"},
		"WrongScramPassword":  {target: at("sasl_tls", wrong, "", trusting), want: "log in as"},
		"UnknownAuthority":    {target: at("sasl_tls", right, "", adapters.TLSConfig{Enabled: true}), want: "certificate"},
		"WrongServerName":     {target: at("sasl_tls", right, "", adapters.TLSConfig{CAFile: info["cert"], ServerName: "other"}), want: "certificate"},
		"NoClientCertificate": {at("mtls", "", "", trusting), "(?i)tls", true},
		"NoPassword":          {at("sasl", "", "", none), "expects TLS or SASL", true},
		"NoTLS":               {at("sasl_tls", right, "", none), "expects TLS or SASL", true},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := adapters.Open(t.Context(), c.target.Config(), c.target.Driver)
			require.Error(t, err)
			assert.Regexp(t, c.want, err.Error())
			assert.NotContains(t, err.Error(), right)
			assert.NotContains(t, err.Error(), "wr0ng")
			if !c.mayLookDown {
				assert.NotErrorIs(t, err, oncemill.ErrUnavailable)
			}
		})
	}
}
