package rabbitmq_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// heartbeat also sets how often a subscription binds its queue again.
func heartbeat(d string) func(*adapters.Config) {
	return func(cfg *adapters.Config) { cfg.Options = map[string]string{"heartbeat": d} }
}

func noAutoCreate(cfg *adapters.Config) { cfg.NoAutoCreate = true }

// publishRaw publishes as another team's service would, and waits for the confirm.
func publishRaw(t *testing.T, url, exchange, key string, messages ...amqp091.Publishing) {
	t.Helper()
	ch := rawChannel(t, url)
	require.NoError(t, ch.Confirm(false))
	for _, p := range messages {
		confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, p)
		require.NoError(t, err)
		require.True(t, confirm.Wait(), "the broker refused a message")
	}
}

func TestEveryGroupOutlivesADeletedExchange(t *testing.T) {
	t.Parallel()
	for name, restore := range map[string]func(*testing.T, adaptertest.Target, string){
		"a new member of one group": func(t *testing.T, target adaptertest.Target, topic string) {
			member := target.Open(t)
			adaptertest.Subscribe(t, member, topic, "a")
			require.NoError(t, member.Close())
		},
		"the publisher": func(*testing.T, adaptertest.Target, string) {},
		"another program": func(t *testing.T, target adaptertest.Target, topic string) {
			require.NoError(t, rawChannel(t, target.URL).ExchangeDeclare(topic, "fanout", true, false, false, false, nil))
		},
		"another program, with another type": func(t *testing.T, target adaptertest.Target, topic string) {
			require.NoError(t, rawChannel(t, target.URL).ExchangeDeclare(topic, "direct", true, false, false, false, nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			target := shared(t)
			broker := target.Open(t, heartbeat("1h"))
			topic := adaptertest.Topic(t, broker, "a", "b", "stopped")
			a, b := adaptertest.Subscribe(t, broker, topic, "a"), adaptertest.Subscribe(t, broker, topic, "b")
			require.NoError(t, rawChannel(t, target.URL).ExchangeDelete(topic, false, false))
			restore(t, target, topic)

			sent := adaptertest.Numbered(10, 1)
			require.NoError(t, broker.Publisher().Publish(topic, sent...))
			stopped := adaptertest.Subscribe(t, target.Open(t, noAutoCreate), topic, "stopped")
			for _, messages := range []<-chan *message.Message{a, b, stopped} {
				for _, id := range sent.IDs() {
					require.Equal(t, id, adaptertest.Receive(t, messages).UUID)
				}
			}
		})
	}
}

// No publisher of ours is there to notice.
func TestASubscriptionRestoresItsExchange(t *testing.T) {
	t.Parallel()
	target := shared(t)
	broker := target.Open(t, heartbeat("2s"))
	topic := adaptertest.Topic(t, broker, "g")
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	ch := rawChannel(t, target.URL)
	require.NoError(t, ch.ExchangeDelete(topic+":%groups", false, false))
	require.NoError(t, ch.ExchangeDelete(topic, false, false))

	adaptertest.PublishEventually(t, target.Open(t, noAutoCreate), topic, adaptertest.Keyed("after", "k"))
	assert.Equal(t, "after", adaptertest.Receive(t, messages).UUID)
}

func TestASubscriptionThatMayCreateNothingReportsADeletedExchange(t *testing.T) {
	t.Parallel()
	target, log := shared(t), &adaptertest.Log{}
	broker := target.Open(t, heartbeat("2s"), noAutoCreate, log.Attach)
	topic := adaptertest.Topic(t, broker, "g")
	adaptertest.Subscribe(t, broker, topic, "g")
	require.NoError(t, rawChannel(t, target.URL).ExchangeDelete(topic, false, false))
	log.Await(t, "exchange was deleted")
	require.ErrorIs(t, broker.Publisher().Publish(topic, adaptertest.Keyed("A-1", "k")), oncemill.ErrUnavailable)
}

func TestAChangedExchangeTypeStopsNoRunningGroup(t *testing.T) {
	t.Parallel()
	target, log := shared(t), &adaptertest.Log{}
	proxy, url := target.Proxy(t)
	broker := target.Open(t, log.Attach, func(cfg *adapters.Config) { cfg.URL = url })
	topic := adaptertest.Topic(t, broker, "g")
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	proxy.Cut()
	ch := rawChannel(t, target.URL)
	require.NoError(t, ch.ExchangeDelete(topic, false, false))
	require.NoError(t, ch.ExchangeDeclare(topic, "topic", true, false, false, false, nil))
	proxy.Restore()
	log.Await(t, "resumed")
	log.Await(t, "exists with other settings")

	publishRaw(t, target.URL, topic, "order.paid", amqp091.Publishing{MessageId: "foreign"})
	assert.Equal(t, "foreign", adaptertest.Receive(t, messages).UUID)
	_, err := broker.Subscriber("new").Subscribe(t.Context(), topic)
	require.ErrorContains(t, err, "rabbitmq.WithConfig")
	assert.NotErrorIs(t, err, oncemill.ErrUnavailable)
}

// The other group's queue takes each message, so the publisher sees nothing wrong.
func TestAnUnboundQueueMissesNothing(t *testing.T) {
	t.Parallel()
	target := shared(t)
	broker := target.Open(t, heartbeat("1h"))
	topic := adaptertest.Topic(t, broker, "g", "other")
	messages := adaptertest.Subscribe(t, broker, topic, "g")
	require.NoError(t, rawChannel(t, target.URL).QueueUnbind(topic+":g", "", topic, nil))

	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("after", "k")))
	assert.Equal(t, "after", adaptertest.Receive(t, messages).UUID)
}

func TestMessagesInTheWindowOutliveTheirQueue(t *testing.T) {
	t.Parallel()
	for name, wipe := range map[string]func(*testing.T, *amqp091.Channel, string, *adaptertest.Log){
		"deleted": func(t *testing.T, ch *amqp091.Channel, queue string, log *adaptertest.Log) {
			_, err := ch.QueueDelete(queue, false, false, false)
			require.NoError(t, err)
			log.Await(t, "resumed")
		},
		"purged": func(t *testing.T, ch *amqp091.Channel, queue string, _ *adaptertest.Log) {
			_, err := ch.QueuePurge(queue, false)
			require.NoError(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			target, log := shared(t), &adaptertest.Log{}
			broker := target.Open(t, log.Attach, func(cfg *adapters.Config) { cfg.CloseTimeout = 100 * time.Millisecond })
			topic := adaptertest.Topic(t, broker, "g")
			messages := adaptertest.Subscribe(t, broker, topic, "g")
			require.NoError(t, broker.Publisher().Publish(topic, append(adaptertest.Numbered(3, 1), adaptertest.Keyed("marker", "other"))...))
			running := adaptertest.Next(t, messages)
			require.Equal(t, "marker", adaptertest.Receive(t, messages).UUID)

			wipe(t, rawChannel(t, target.URL), topic+":g", log)
			require.NoError(t, running.Context().Err())
			require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("after", "key-0")))
			running.Ack()
			assert.Equal(t, []string{"1", "2", "after"}, adaptertest.FirstArrivals(t, messages, 3))
		})
	}
}

func TestAQueueThatWouldLoseMessagesIsRefused(t *testing.T) {
	t.Parallel()
	quorum := func(more ...any) amqp091.Table {
		args := amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": -1}
		for i := 0; i < len(more); i += 2 {
			args[more[i].(string)] = more[i+1]
		}
		return args
	}
	for name, c := range map[string]struct {
		args       amqp091.Table
		autoDelete bool
		longName   bool
		refusal    string
	}{
		"a stream":                    {args: amqp091.Table{"x-queue-type": "stream", "x-max-age": "7D"}, refusal: "it is a stream"},
		"a delivery limit":            {args: quorum("x-delivery-limit", 5), refusal: "after 5 redeliveries"},
		"the default delivery limit":  {args: amqp091.Table{"x-queue-type": "quorum"}, refusal: "limit of 20"},
		"a limit behind other things": {args: quorum("x-dead-letter-exchange", "42", "x-max-length", 9, "x-delivery-limit", 5), refusal: "after 5"},
		"a limit and a long name":     {args: quorum("x-delivery-limit", 5), longName: true, refusal: "WithConfig"},
		"a TTL":                       {args: amqp091.Table{"x-message-ttl": 60_000}, refusal: "x-message-ttl"},
		"a length limit":              {args: amqp091.Table{"x-max-length": 9}, refusal: "x-max-length"},
		"an expiry":                   {args: amqp091.Table{"x-expires": 600_000}, refusal: "x-expires"},
		"auto-delete":                 {autoDelete: true, refusal: "auto-delete"},

		"the first release's":       {args: quorum()},
		"a limit that refuses":      {args: quorum("x-max-length", 9, "x-overflow", "reject-publish", "x-single-active-consumer", true)},
		"a TTL that dead-letters":   {args: amqp091.Table{"x-message-ttl": 60_000, "x-dead-letter-exchange": ""}},
		"classic, with a long name": {longName: true},
	} {
		t.Run(name, func(t *testing.T) {
			target, topic := shared(t), testenv.Name("topic")
			if c.longName {
				topic += strings.Repeat("t", 235)
			}
			ch := rawChannel(t, target.URL)
			_, err := ch.QueueDeclare(topic+":g", true, c.autoDelete, false, false, c.args)
			require.NoError(t, err)

			broker := target.Open(t)
			declareErr := broker.Declare(t.Context(), topic, "g")
			messages, subscribeErr := target.Open(t, noAutoCreate).Subscriber("g").Subscribe(context.Background(), topic)
			for _, err := range []error{declareErr, subscribeErr} {
				if c.refusal == "" {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, c.refusal)
					require.NotErrorIs(t, err, oncemill.ErrUnavailable)
				}
			}
			if c.refusal == "" {
				require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("A-1", "k")))
				assert.Equal(t, "A-1", adaptertest.Receive(t, messages).UUID)
			}
		})
	}
}

func TestSettingsGivenInTheHookAreAccepted(t *testing.T) {
	t.Parallel()
	args := amqp091.Table{"x-queue-type": "quorum", "x-message-ttl": 60_000}
	target, topic := shared(t, rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) { cfg.Queue.Arguments = args })), testenv.Name("topic")
	_, err := rawChannel(t, target.URL).QueueDeclare(topic+":g", true, false, false, false, args)
	require.NoError(t, err)
	adaptertest.Subscribe(t, target.Open(t), topic, "g")
	adaptertest.Subscribe(t, target.Open(t, noAutoCreate), topic, "g")
}

func TestSingleActiveConsumerNeedsAQueueMadeWithIt(t *testing.T) {
	t.Parallel()
	target := shared(t)
	plain := target.Open(t)
	single := target.Open(t, func(cfg *adapters.Config) { cfg.Options = map[string]string{"single_active_consumer": "true"} })

	_, err := single.Subscriber("g").Subscribe(t.Context(), adaptertest.Topic(t, plain, "g"))
	require.ErrorContains(t, err, "created without single_active_consumer")
	adaptertest.Subscribe(t, plain, adaptertest.Topic(t, single, "g"), "g")
}

func TestAMessageThatItsProducerLetExpireIsMarked(t *testing.T) {
	t.Parallel()
	target := shared(t)
	broker := target.Open(t)
	topic := adaptertest.Topic(t, broker, "g")
	publishRaw(t, target.URL, topic, "PAID", amqp091.Publishing{MessageId: "late", Expiration: "1"})
	ch := rawChannel(t, target.URL)
	testdb.Await(t, "the message has expired", func() bool {
		queue, err := ch.QueueDeclarePassive(topic+":g", false, false, false, false, nil)
		return err == nil && queue.Messages == 0
	})

	msg := adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, "g"))
	assert.Equal(t, "PAID", msg.Metadata["amqpRoutingKey"])
	assert.Contains(t, msg.Metadata["_oncemill_unreadable"], "expiration")
}

func TestADialFunctionThatHangsHoldsUpNothing(t *testing.T) {
	t.Parallel()
	target := shared(t, rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) {
		cfg.Connection.AmqpConfig.Dial = func(string, string) (net.Conn, error) {
			<-t.Context().Done()
			return nil, net.ErrClosed
		}
	}))
	result := make(chan error, 1)
	go func() {
		_, err := adapters.Open(t.Context(), target.Config(func(cfg *adapters.Config) { cfg.ConnectTimeout = 50 * time.Millisecond }), target.Driver)
		result <- err
	}()
	require.ErrorIs(t, adaptertest.Await(t, result, "Open to give up"), oncemill.ErrUnavailable)
}
