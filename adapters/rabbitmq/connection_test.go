package rabbitmq_test

import (
	"crypto/tls"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestARefusedLoginIsNotAnOutage(t *testing.T) {
	target := shared(t)
	noVhost, err := url.Parse(target.URL)
	require.NoError(t, err)
	noVhost.Path = "/missing"

	for want, change := range map[string]func(*adapters.Config){
		"username or password": func(cfg *adapters.Config) { cfg.Password = "not the p@ssword" },
		"vhost":                func(cfg *adapters.Config) { cfg.URL = noVhost.String() },
	} {
		_, err := adapters.Open(t.Context(), target.Config(change), target.Driver)
		require.ErrorContains(t, err, want)
		assert.NotErrorIs(t, err, oncemill.ErrUnavailable)
		assert.NotContains(t, err.Error(), "not the p")
	}
}

func TestFailsOverToAnotherHost(t *testing.T) {
	target := shared(t)
	first, _ := testenv.Proxy(t, target.URL)
	second, _ := testenv.Proxy(t, target.URL)
	both, err := url.Parse(target.URL)
	require.NoError(t, err)
	both.Host = first.Addr() + "," + second.Addr()
	target.URL = both.String()

	first.Cut()
	broker := target.Open(t)
	topic := adaptertest.Topic(t, broker, "g")
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("before", "k")))

	first.Restore()
	second.Cut()
	adaptertest.PublishEventually(t, broker, topic, adaptertest.Keyed("after", "k"))
	assert.Equal(t, []string{"before", "after"}, adaptertest.FirstArrivals(t, messages, 2))
}

// testTLS needs a listener that demands a client certificate from the same authority.
func testTLS(t *testing.T, target adaptertest.Target, addr string, certs certificates) {
	secure, err := url.Parse(target.URL)
	require.NoError(t, err)
	secure.Scheme, secure.Host = "amqps", addr
	target.URL = secure.String()
	good := adapters.TLSConfig{CAFile: certs.ca, CertFile: certs.cert, KeyFile: certs.key}
	open := func(cfg adapters.TLSConfig) error {
		_, err := adapters.Open(t.Context(), target.Config(func(c *adapters.Config) { c.TLS = cfg }), target.Driver)
		return err
	}

	var unverified *tls.CertificateVerificationError
	untrusted, wrongName := good, good
	untrusted.CAFile, wrongName.ServerName = "", "other.example.com"
	require.ErrorAs(t, open(untrusted), &unverified)
	require.ErrorAs(t, open(wrongName), &unverified)
	require.Error(t, open(adapters.TLSConfig{CAFile: certs.ca}), "no client certificate")

	broker := target.Open(t, func(cfg *adapters.Config) { cfg.TLS = good })
	topic := adaptertest.Topic(t, broker, "g")
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("secret", "k")))
	assert.Equal(t, "secret", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, "g")).UUID)
}
