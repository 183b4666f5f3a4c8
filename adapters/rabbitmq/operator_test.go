package rabbitmq_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// operatorSetUp gives each policy and user the topics that start with its name.
// It is one call of rabbitmqctl, which is slow to start.
const operatorSetUp = `
application:set_env(rabbit, channel_tick_interval, 200),
[ok = rabbit_policy:set(<<"/">>, Name, Pattern, [{Key, Value}], 0, <<"all">>, <<"test">>) || {Name, Pattern, Key, Value} <- [
	{<<"limit">>, <<"^limit">>, <<"delivery-limit">>, 1},
	{<<"ttl">>, <<"^ttl.*:g$">>, <<"message-ttl">>, 1},
	{<<"length">>, <<"^length">>, <<"max-length">>, 3},
	{<<"expiry">>, <<"^expiry">>, <<"expires">>, 1500},
	{<<"timeout">>, <<"^timeout">>, <<"consumer-timeout">>, 500},
	{<<"alternate">>, <<"^alternate">>, <<"alternate-exchange">>, <<"amq.fanout">>}]],
[begin
	ok = rabbit_auth_backend_internal:add_user(User, <<"oncemill">>, <<"test">>),
	ok = rabbit_auth_backend_internal:set_permissions(User, <<"/">>, Configure, Write, Read, <<"test">>)
end || {User, Configure, Write, Read} <- [
	{<<"narrow">>, <<"^narrow(:g)?$">>, <<"^narrow(:g)?$">>, <<"^narrow(:g)?$">>},
	{<<"reader">>, <<"^$">>, <<"^$">>, <<".*">>},
	{<<"revoked">>, <<".*">>, <<".*">>, <<".*">>}]].`

// operated is a server whose policies and users a test may change.
type operated struct {
	adaptertest.Target

	server *testenv.Server
}

func (o operated) as(user string) func(*adapters.Config) {
	return func(cfg *adapters.Config) { cfg.URL = strings.Replace(cfg.URL, "//oncemill:", "//"+user+":", 1) }
}

func testOperatorChanges(t *testing.T, target adaptertest.Target, server *testenv.Server) {
	server.Ctl("eval", operatorSetUp)
	o := operated{target, server}
	var running sync.WaitGroup
	for name, run := range map[string]func(*testing.T){
		"DeliveryLimitPolicy": o.testDeliveryLimit,
		"TTLPolicy":           o.testTTL,
		"MaxLengthPolicy":     o.testMaxLength,
		"ExpiryPolicy":        o.testExpiry,
		"ConsumerTimeout":     o.testConsumerTimeout,
		"AlternateExchange":   o.testAlternateExchange,
		"NarrowRights":        o.testNarrowRights,
		"ReadOnlyRights":      o.testReadOnlyRights,
	} {
		running.Go(func() { t.Run(name, run) })
	}
	// These call rabbitmqctl, which must run on the goroutine of the server's test.
	o.testRevokedRights(t)
	o.testSilentQueue(t)
	running.Wait()
}

// abandon takes the group's next message and stops with it unacked, as a crash would.
func abandon(t *testing.T, broker *adapters.Broker, topic string) *message.Message {
	t.Helper()
	sub := broker.Subscriber("g")
	messages, err := sub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	msg := adaptertest.Next(t, messages)
	adaptertest.NackOnClosing(msg)
	require.NoError(t, sub.Close())
	return msg
}

func (o operated) testDeliveryLimit(t *testing.T) {
	log := &adaptertest.Log{}
	broker := o.Open(t, log.Attach)
	require.NoError(t, broker.Declare(t.Context(), "limit", "g"))
	require.NoError(t, broker.Publisher().Publish("limit", adaptertest.Keyed("A-1", "k")))
	for range 6 {
		require.Equal(t, "A-1", abandon(t, broker, "limit").UUID)
	}
	log.Await(t, "reason=delivery_limit")
	assert.Equal(t, "A-1", abandon(t, o.Open(t, o.as("reader"), noAutoCreate), "limit").UUID)
}

func (o operated) testTTL(t *testing.T) {
	broker, sent := o.Open(t), adaptertest.Numbered(5, 1)
	require.NoError(t, broker.Declare(t.Context(), "ttl", "g"))
	require.NoError(t, broker.Publisher().Publish("ttl", sent...))
	ch := rawChannel(t, o.URL)
	testdb.Await(t, "the messages have expired", func() bool {
		queue, err := ch.QueueDeclarePassive("ttl:g", false, false, false, false, nil)
		return err == nil && queue.Messages == 0
	})
	messages := adaptertest.Subscribe(t, broker, "ttl", "g")
	assert.NotContains(t, adaptertest.Receive(t, messages).Metadata, "_oncemill_unreadable")
	assert.Len(t, adaptertest.FirstArrivals(t, messages, 4), 4)
}

func (o operated) testMaxLength(t *testing.T) {
	broker := o.Open(t)
	require.NoError(t, broker.Declare(t.Context(), "length", "g"))
	var confirmed []string
	for _, msg := range adaptertest.Numbered(20, 1) {
		if err := broker.Publisher().Publish("length", msg); err != nil {
			require.ErrorIs(t, err, oncemill.ErrUnavailable)
			break
		}
		confirmed = append(confirmed, msg.UUID)
	}
	require.Less(t, len(confirmed), 20, "a full queue must refuse")
	assert.Equal(t, confirmed, adaptertest.FirstArrivals(t, adaptertest.Subscribe(t, broker, "length", "g"), len(confirmed)))
}

// Once the unused queue has gone, nothing may be confirmed for it.
func (o operated) testExpiry(t *testing.T) {
	broker := o.Open(t)
	testdb.Await(t, "the queue is bound before it expires", func() bool { return broker.Declare(t.Context(), "expiry", "g") == nil })
	testdb.Await(t, "the queue has expired", func() bool {
		err := broker.Publisher().Publish("expiry", adaptertest.Keyed("probe", "k"))
		return err != nil && strings.Contains(err.Error(), "no queue is bound")
	})
	var messages <-chan *message.Message
	testdb.Await(t, "the group subscribes", func() bool {
		var err error
		messages, err = broker.Subscriber("g").Subscribe(t.Context(), "expiry")
		return err == nil // the broker may still be deleting the queue
	})
	adaptertest.PublishEventually(t, broker, "expiry", adaptertest.Keyed("after", "k"))
	assert.Equal(t, "after", adaptertest.Receive(t, messages).UUID)
}

// The batch is larger than the window, so the channel closes while the subscription waits for room.
func (o operated) testConsumerTimeout(t *testing.T) {
	log := &adaptertest.Log{}
	broker := o.Open(t, log.Attach, func(cfg *adapters.Config) { cfg.MaxInFlight = 1 })
	messages := adaptertest.Subscribe(t, broker, "timeout", "g")
	publishRaw(t, o.URL, "timeout", "", springBatch("batch", nil, "one", "two", "three"))
	slow := adaptertest.Next(t, messages)
	adaptertest.Await(t, adaptertest.Closing(slow).Done(), "the broker to take the message back")
	slow.Nack()
	log.Await(t, "timed out")
	assert.Equal(t, []string{"batch", "batch#1", "batch#2"}, adaptertest.FirstArrivals(t, messages, 3))
}

// With an alternate exchange the broker confirms a message that no group gets.
func (o operated) testAlternateExchange(t *testing.T) {
	broker, ch := o.Open(t), rawChannel(t, o.URL)
	_, err := ch.QueueDeclare("unrouted", true, false, false, false, nil)
	require.NoError(t, err)
	require.NoError(t, ch.QueueBind("unrouted", "", "amq.fanout", false, nil))
	require.NoError(t, broker.Declare(t.Context(), "alternate", "g"))
	messages := adaptertest.Subscribe(t, o.Open(t, noAutoCreate), "alternate", "g")
	require.NoError(t, ch.QueueUnbind("alternate:g", "", "alternate", nil))

	require.NoError(t, broker.Publisher().Publish("alternate", adaptertest.Keyed("A-1", "k")))
	assert.Equal(t, "A-1", adaptertest.Receive(t, messages).UUID)
	_, diverted, err := ch.Get("unrouted", true)
	require.NoError(t, err)
	assert.False(t, diverted)
}

// The user has rights to the topic's exchange and the group's queue, and no more.
func (o operated) testNarrowRights(t *testing.T) {
	log := &adaptertest.Log{}
	broker := o.Open(t, o.as("narrow"), log.Attach)
	messages := adaptertest.Subscribe(t, broker, "narrow", "g")
	require.NoError(t, broker.Publisher().Publish("narrow", adaptertest.Keyed("A-1", "k")))
	assert.Equal(t, "A-1", adaptertest.Receive(t, messages).UUID)
	log.Await(t, "narrow:%groups")
	log.Await(t, "narrow:g:%rescue")
}

func (o operated) testReadOnlyRights(t *testing.T) {
	_, err := rawChannel(t, o.URL).QueueDeclare("stream:g", true, false, false, false, amqp091.Table{"x-queue-type": "stream"})
	require.NoError(t, err)
	_, err = o.Open(t, o.as("reader"), noAutoCreate).Subscriber("g").Subscribe(t.Context(), "stream")
	require.ErrorContains(t, err, "it is a stream")
}

func (o operated) testRevokedRights(t *testing.T) {
	log := &adaptertest.Log{}
	proxy, url := testenv.Proxy(t, o.URL)
	broker := o.Open(t, func(cfg *adapters.Config) { cfg.URL = url }, o.as("revoked"), log.Attach)
	messages := adaptertest.Subscribe(t, broker, "revoked", "g")
	o.server.Ctl("set_permissions", "revoked", "^$", "^$", ".*")

	err := broker.Publisher().Publish("revoked", adaptertest.Keyed("refused", "k"))
	require.ErrorIs(t, err, oncemill.ErrUnavailable)
	require.ErrorContains(t, err, "write access")

	proxy.Cut()
	proxy.Restore()
	require.NoError(t, o.Open(t).Publisher().Publish("revoked", adaptertest.Keyed("waiting", "k")))
	assert.Equal(t, "waiting", adaptertest.Receive(t, messages).UUID)
	log.Await(t, "configure access")
	require.NoError(t, broker.Close())
}

// A queue whose process is suspended takes messages and confirms none, like one with no majority.
func (o operated) testSilentQueue(t *testing.T) {
	broker := o.Open(t)
	silent, healthy := adaptertest.Topic(t, broker, "g"), adaptertest.Topic(t, broker, "g")
	// A channel's first publish to a queue is a call of its own kind, with a timeout.
	require.NoError(t, broker.Publisher().Publish(silent, adaptertest.Keyed("before", "k")))
	process := fmt.Sprintf("'%%2F_%s:g'", silent)
	o.server.Ctl("eval", "sys:suspend("+process+").")

	abandonPublishes := func(calls, size int) {
		var running sync.WaitGroup
		for range calls {
			running.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
				defer cancel()
				msgs := adaptertest.Numbered(size, size)
				msgs[0].SetContext(ctx)
				assert.ErrorIs(t, broker.Publisher().Publish(silent, msgs...), oncemill.ErrUnavailable)
			})
		}
		running.Wait()
	}
	messages := adaptertest.Subscribe(t, broker, healthy, "g")
	// A long wave makes the broker stop reading the connection. Many short ones take channels.
	for _, round := range [][2]int{{1, 500}, {40, 1}} {
		abandonPublishes(round[0], round[1])
		require.NoError(t, broker.Publisher().Publish(healthy, adaptertest.Keyed("healthy", "k")))
		assert.Equal(t, "healthy", adaptertest.Receive(t, messages).UUID)
	}

	// Calls that are still waiting hold up no other topic either.
	ctx, cancel := context.WithCancel(t.Context())
	var waiting sync.WaitGroup
	for range 40 {
		msgs := adaptertest.Numbered(500, 500)
		msgs[0].SetContext(ctx)
		waiting.Go(func() { _ = broker.Publisher().Publish(silent, msgs...) })
	}
	assert.NoError(t, broker.Publisher().Publish(healthy, adaptertest.Numbered(100, 1)...))
	cancel()
	waiting.Wait()

	o.server.Ctl("eval", "sys:resume("+process+").")
	adaptertest.PublishEventually(t, broker, silent, adaptertest.Numbered(10, 10)...)
	require.NoError(t, broker.Close())
}
