package rocketmq

import (
	"bytes"
	"errors"
	"log/slog"
	"reflect"
	"strconv"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
)

func someQueues(n int) (queues []remoting.Queue, pointers []*remoting.Queue) {
	for id := range n {
		queues = append(queues, remoting.Queue{QueueId: id})
		pointers = append(pointers, &remoting.Queue{QueueId: id})
	}
	return queues, pointers
}

func TestQueuesAreSharedAsTheClientSharesThem(t *testing.T) {
	for n := 1; n <= 12; n++ {
		queues, pointers := someQueues(n)
		var members []string
		for i := range 14 {
			members = append(members, strconv.Itoa(i))
			var all []remoting.Queue
			for _, id := range members {
				share := allocate(queues, members, id)
				native := consumer.AllocateByAveragely("group", id, pointers, members)
				require.Len(t, share, len(native))
				for j, q := range native {
					require.Equal(t, *q, share[j])
				}
				all = append(all, share...)
			}
			require.Equal(t, queues, all)
		}
		assert.Empty(t, allocate(queues, members, "stranger"))
	}
}

func TestKeysGoWhereTheClientSendsThem(t *testing.T) {
	queues, pointers := someQueues(7)
	for i := range 200 {
		key := "order-" + strconv.Itoa(i)
		want := producer.NewHashQueueSelector().Select(new(primitive.Message).WithShardingKey(key), pointers, "")
		require.Equal(t, want, new(selector).pick(remoting.Route{Writable: queues}, key))
	}
}

// readTLS is a producer option that reports whether the options so far ask for TLS.
func readTLS[O ~func(*T), T any](into *bool) O {
	return func(options *T) {
		*into = reflect.ValueOf(options).Elem().FieldByName("RemotingClientConfig").Elem().FieldByName("UseTls").Bool()
	}
}

func TestTLSOfOneProducerLeavesTheOthersAlone(t *testing.T) {
	// Neither is started, so nothing is dialled.
	nameServer := producer.WithNsResolver(primitive.NewPassthroughResolver([]string{"127.0.0.1:9876"}))
	var first, second bool
	_, err := producer.NewDefaultProducer(nameServer, producer.WithInstanceName(newClientID()),
		ownTransport[producer.Option](), producer.WithTls(true), readTLS[producer.Option](&first))
	require.NoError(t, err)
	_, err = producer.NewDefaultProducer(nameServer, producer.WithInstanceName(newClientID()), readTLS[producer.Option](&second))
	require.NoError(t, err)
	assert.True(t, first)
	assert.False(t, second)
}

func TestClientLogsGoToOurLoggerWithoutMessages(t *testing.T) {
	var out bytes.Buffer
	stop := forwardClientLogs(slog.New(slog.NewTextHandler(&out, nil)))
	rlog.Info("routine", nil)
	rlog.Warning("trouble", map[string]any{rlog.LogKeyUnderlayError: errors.New("cause"), "message": "a secret body"})
	stop()
	assert.Contains(t, out.String(), "level=WARN msg=trouble source=rocketmq-client-go underlayError=cause")
	assert.NotContains(t, out.String(), "routine")
	assert.NotContains(t, out.String(), "secret")
}
