package rabbitmq_test

import (
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/faultproxy"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestContract(t *testing.T) { adaptertest.Run(t, shared(t)) }

func init() { adaptertest.ConsumerRole(rabbitmq.Driver()) }

// With a prefetch of 2, each delivery shows that the broker has had the ack before it.
func TestAKilledConsumersMessageComesBack(t *testing.T) {
	target := shared(t)
	adaptertest.RunKilled(t, target, target.URL+"?max_in_flight=2", nil)
}

// shared is the shared server. What the test declares there is deleted when it
// ends, since each quorum queue slows the server's next start.
func shared(t *testing.T, opts ...rabbitmq.Option) adaptertest.Target {
	url := testenv.URL(t, testenv.RabbitMQ)
	declared := &recorder{}
	t.Cleanup(func() {
		conn, err := amqp091.Dial(url)
		require.NoError(t, err)
		defer conn.Close()
		ch, err := conn.Channel()
		require.NoError(t, err)
		for key := range declared.bindings.Range {
			b := key.(binding)
			for _, queue := range []string{b.queue, b.queue + ":%rescue", b.exchange + ":%roster"} {
				if len(queue) <= 255 {
					_, err := ch.QueueDelete(queue, false, false, false)
					assert.NoError(t, err)
				}
			}
			assert.NoError(t, ch.ExchangeDelete(b.exchange, false, false))
		}
	})
	record := rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) { cfg.TopologyBuilder = declared })
	return adaptertest.Target{
		URL:            url,
		Driver:         rabbitmq.Driver(append(opts, record)...),
		InexactBacklog: true,
		NoBursts:       true,
		TooLargeBytes:  16<<20 + 1,
		Proxy:          func(t *testing.T) (*faultproxy.Proxy, string) { return testenv.Proxy(t, url) },
	}
}

type recorder struct {
	amqp.DefaultTopologyBuilder

	bindings sync.Map
}

type binding struct{ queue, exchange string }

func (r *recorder) BuildTopology(ch *amqp091.Channel, queue, exchange string, cfg amqp.Config, log watermill.LoggerAdapter) error {
	r.bindings.Store(binding{queue, exchange}, true)
	return r.DefaultTopologyBuilder.BuildTopology(ch, queue, exchange, cfg, log)
}

// rawChannel is a channel of the plain client, standing for another team's service.
func rawChannel(t *testing.T, url string) *amqp091.Channel {
	t.Helper()
	conn, err := amqp091.Dial(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	require.NoError(t, err)
	return ch
}
