package kafka_test

import (
	"net"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// refusingDialer fails its test, because a bad config must be refused before any connection.
type refusingDialer struct{ t *testing.T }

func (d refusingDialer) Dial(_, addr string) (net.Conn, error) {
	d.t.Errorf("dialled %s", addr)
	return nil, net.ErrClosed
}

func TestBadConfigIsNamed(t *testing.T) {
	t.Parallel()
	offline := kafka.WithSaramaConfig(func(sc *sarama.Config) {
		sc.Net.Proxy.Enable, sc.Net.Proxy.Dialer = true, refusingDialer{t}
	})
	for url, want := range map[string]string{
		"kafka://":                                        "names no broker",
		"kafka://127.0.0.1/orders":                        "no path",
		"kafka://127.0.0.1?partitons=3":                   "partitions",
		"kafka://127.0.0.1?partitions=0":                  "partitions",
		"kafka://127.0.0.1?partitions=4294967297":         "partitions",
		"kafka://127.0.0.1?replication_factor=65537":      "replication_factor",
		"kafka://127.0.0.1?max_message_bytes=1MB":         "max_message_bytes",
		"kafka://127.0.0.1?max_message_bytes=999999999":   "max_message_bytes",
		"kafka://127.0.0.1?session_timeout=1ms":           "session_timeout",
		"kafka://127.0.0.1?commit_interval=5":             "commit_interval",
		"kafka://127.0.0.1?group_per_topic=maybe":         "group_per_topic",
		"kafka://127.0.0.1?sasl_mechanism=plain":          "needs a username",
		"kafka://me:s3cret@127.0.0.1?sasl_mechanism=ntlm": "scram-sha-512",
		"kafka://:s3cret@127.0.0.1":                       "both a username and a password",
		"kafka://me@127.0.0.1":                            "both a username and a password",
	} {
		_, err := adapters.Open(t.Context(), adapters.Config{URL: url}, kafka.Driver(offline))
		require.ErrorContains(t, err, want, url)
		assert.NotErrorIs(t, err, oncemill.ErrUnavailable, url)
		assert.NotContains(t, err.Error(), "s3cret")
	}

	leaderOnly := kafka.WithSaramaConfig(func(sc *sarama.Config) { sc.Producer.RequiredAcks = sarama.WaitForLocal })
	_, err := adapters.Open(t.Context(), adapters.Config{URL: "kafka://127.0.0.1"}, kafka.Driver(offline, leaderOnly))
	require.ErrorContains(t, err, "RequiredAcks")
	assert.NotErrorIs(t, err, oncemill.ErrUnavailable)
}

func TestOneDeadAddressIsNoObstacle(t *testing.T) {
	t.Parallel()
	target := sharedTarget(t)
	dead, _ := target.Proxy(t)
	dead.Cut()
	target.URL, target.Driver = "kafka://"+dead.Addr()+","+addrs(target)[0], kafka.Driver()

	// sarama shuffles the addresses, so several rounds put the dead one first.
	topic := adaptertest.Topic(t, target.Open(t, onePartition))
	for range 4 {
		broker := target.Open(t)
		require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("id", "k")))
		adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, testenv.Name("group")))
	}
}
