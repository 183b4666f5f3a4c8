package rocketmq_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestBadConfig(t *testing.T) {
	base := "rocketmq://" + deadAddr(t)
	for url, want := range map[string]string{
		"rocketmq://":                    "names no name server",
		"rocketmq://key:s3cret@":         "names no name server",
		"rocketmq://key@" + deadAddr(t):  "both a username",
		base + "/shop":                   "?namespace=",
		base + "?namespace=a.b":          "option namespace",
		base + "?namspace=a":             `"namspace"`,
		base + "?consume=fast":           "ordered, concurrent",
		base + "?queues=0":               "option queues",
		base + "?queues=1025":            "the limit is 1024",
		base + "?max_retries=3":          "needs consume=concurrent",
		base + "?max_retries=4294967297": "option max_retries",
	} {
		_, err := adapters.Open(t.Context(), adapters.Config{URL: url}, rocketmq.Driver())
		require.ErrorContains(t, err, want, url)
		require.NotErrorIs(t, err, oncemill.ErrUnavailable, url)
		assert.NotContains(t, err.Error(), "s3cret")
	}
	for _, tags := range [][]string{nil, {"a||b"}, {"*"}, {"a", ""}} {
		_, err := adapters.Open(t.Context(), adapters.Config{URL: base}, rocketmq.Driver(rocketmq.WithTags("orders", "stock", tags...)))
		require.ErrorContains(t, err, `WithTags("orders", "stock")`)
	}
}

// deadAddr is an address of the test's own that hangs up on every connection.
func deadAddr(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestHostNamesAndADeadNameServer(t *testing.T) {
	t.Parallel()
	live := strings.Replace(nameServerAddr(t), "127.0.0.1", "localhost", 1)
	broker := target(t).Open(t, via("rocketmq://"+deadAddr(t)+","+live))
	topic := adaptertest.Topic(t, broker, group)
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("a", "k")))
	assert.Equal(t, "a", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, group)).UUID)
}

func TestASilentNameServerLeavesTimeForTheNext(t *testing.T) {
	t.Parallel()
	silent, _ := testenv.Proxy(t, testenv.URL(t, testenv.RocketMQ))
	silent.Stall()
	client := remoting.NewClient(remoting.Config{NameServers: []string{silent.Addr(), nameServerAddr(t)}, Timeout: time.Hour}, remoting.Events{})
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	_, err := client.Brokers(ctx)
	require.NoError(t, err)
}

func TestASilentNameServerStopsNoPublishToAKnownTopic(t *testing.T) {
	t.Parallel()
	board := newSwitchboard(t)
	broker := target(t).Open(t, via(board.url), func(cfg *adapters.Config) { cfg.PublishTimeout = 10 * time.Second })
	topic := adaptertest.Topic(t, broker)
	adaptertest.PublishEventually(t, broker, topic, adaptertest.Keyed("a", "k"))

	// After a failure, the route is looked up again.
	board.inject(func(*remoting.Command) int { return codeSystemError })
	require.Error(t, broker.Publisher().Publish(topic, adaptertest.Keyed("b", "k")))
	board.inject(func(req *remoting.Command) int {
		if req.Code == requestRoute {
			return swallow
		}
		return 0
	})
	defer board.inject(func(*remoting.Command) int { return 0 })
	adaptertest.PublishEventually(t, broker, topic, adaptertest.Keyed("b", "k"))
}

func TestUnknownCluster(t *testing.T) {
	t.Parallel()
	_, err := adapters.Open(t.Context(), target(t).Config(with("cluster", "Nowhere")), rocketmq.Driver())
	require.ErrorContains(t, err, `no broker in the cluster "Nowhere"`)
}

func TestNamespacesKeepTopicsApart(t *testing.T) {
	t.Parallel()
	topic := testenv.Name("orders") + "." + strings.Repeat("long.", 40)
	brokers := map[string]*adapters.Broker{}
	for _, ns := range []string{"", "red", "blue"} {
		brokers[ns] = target(t).Open(t, with("namespace", ns, "queues", "1"))
		require.NoError(t, brokers[ns].Publisher().Publish(topic, adaptertest.Keyed("from "+ns, "k")))
	}
	for ns, broker := range brokers {
		assert.Equal(t, "from "+ns, adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, group)).UUID)
	}
}

func TestDeclareKeepsAnExistingTopicsQueues(t *testing.T) {
	t.Parallel()
	topic := adaptertest.Topic(t, target(t).Open(t, with("queues", "7")))

	// As just after a restart, the name server has not heard of the topic.
	board := newSwitchboard(t)
	var lookUps atomic.Int32
	board.inject(func(req *remoting.Command) int {
		if req.Code == requestRoute && lookUps.Add(1) == 1 {
			return remoting.CodeNoTopic
		}
		return 0
	})
	require.NoError(t, target(t).Open(t, via(board.url), with("queues", "2")).Declare(t.Context(), topic))
	route, err := admin(t).Route(t.Context(), topic)
	require.NoError(t, err)
	assert.Len(t, route.Readable, 7)
}

func TestProducerOptions(t *testing.T) {
	t.Parallel()
	broker := target(t, rocketmq.WithProducerOptions(
		producer.WithCompressMsgBodyOverHowmuch(1024),
		producer.WithNameServer(primitive.NamesrvAddr{deadAddr(t)}), // overruled
	)).Open(t)
	topic := adaptertest.Topic(t, broker, group)
	// Only compression gets this past the broker's limit.
	msg := adaptertest.Keyed("big", "k")
	msg.Payload = make([]byte, 5<<20)
	require.NoError(t, broker.Publisher().Publish(topic, msg))
	assert.Len(t, adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, group)).Payload, 5<<20)

	err := target(t).Open(t).Publisher().Publish(topic, msg)
	require.ErrorIs(t, err, oncemill.ErrTooLarge)
}

func TestAnInterceptorSeesTheSendAndItsResult(t *testing.T) {
	t.Parallel()
	var addr string
	var result primitive.SendResult
	broker := target(t, rocketmq.WithProducerOptions(producer.WithInterceptor(func(ctx context.Context, req, reply any, next primitive.Invoker) error {
		msg, _ := req.(*primitive.Message)
		if string(msg.Body) == "dropped" {
			return nil
		}
		msg.WithProperty("added", "yes")
		err := next(ctx, req, reply)
		call, _ := primitive.GetProducerCtx(ctx)
		addr, result = call.BrokerAddr, *call.SendResult
		return err
	}))).Open(t)
	topic := adaptertest.Topic(t, broker, group)
	require.ErrorContains(t, broker.Publisher().Publish(topic, adaptertest.Keyed("dropped", "k")), "did not pass the message on")
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("a", "k")))

	assert.Equal(t, "yes", adaptertest.Receive(t, adaptertest.Subscribe(t, broker, topic, group)).Metadata["added"])
	assert.Equal(t, brokerAddr(t), addr)
	assert.Equal(t, topic, result.MessageQueue.Topic)
	assert.NotEmpty(t, result.OffsetMsgID)
}
