package rocketmq_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// alsoBroker adds a broker with four queues to each of the name server's answers. An id of 0 is a master.
func alsoBroker(name string, id int, addr string) func(string) string {
	data := fmt.Sprintf(`{"brokerAddrs":{%d:%q},"brokerName":%q,"cluster":"DefaultCluster"}`, id, addr, name)
	return strings.NewReplacer(
		`"brokerDatas":[`, `"brokerDatas":[`+data+",",
		`"brokerAddrTable":{`, fmt.Sprintf(`"brokerAddrTable":{%q:%s,`, name, data),
		`"queueDatas":[`, fmt.Sprintf(`"queueDatas":[{"brokerName":%q,"perm":6,"readQueueNums":4,"writeQueueNums":4},`, name),
	).Replace
}

func TestAllGoesToTheLiveMasterWhileOnlyTheOthersSlaveIsUp(t *testing.T) {
	t.Parallel()
	board := newSwitchboard(t)
	board.editAnswers(alsoBroker("broker-b", 1, deadAddr(t)))
	broker := target(t).Open(t, via(board.url))
	topic := adaptertest.Topic(t, broker, group)
	sent := adaptertest.Numbered(100, 100)
	require.NoError(t, broker.Publisher().Publish(topic, sent...))

	messages := adaptertest.Subscribe(t, broker, topic, group)
	var got []string
	for range sent {
		got = append(got, adaptertest.Receive(t, messages).UUID)
	}
	assert.ElementsMatch(t, sent.IDs(), got)
}

func TestAFrozenBrokerHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	direct := target(t).Open(t)
	topic := adaptertest.Topic(t, direct, group)
	sent := publish(t, direct, topic, "m", 4)

	frozen, _ := testenv.Proxy(t, testenv.URL(t, testenv.RocketMQ))
	frozen.Stall()
	board := newSwitchboard(t)
	board.editAnswers(alsoBroker("broker-0", 0, frozen.Addr()))
	broker := target(t).Open(t, via(board.url), func(cfg *adapters.Config) {
		cfg.ConnectTimeout, cfg.PublishTimeout = 8*time.Second, 8*time.Second
	})
	expect(t, adaptertest.Subscribe(t, broker, topic, group), sent)
}

func TestABrokerThatMovesIsFollowed(t *testing.T) {
	t.Parallel()
	names, before, after := newSwitchboard(t), newSwitchboard(t), newSwitchboard(t)
	names.editAnswers(strings.NewReplacer(names.Addr(), before.Addr()).Replace)
	broker := target(t).Open(t, via(names.url))
	topic := adaptertest.Topic(t, broker, group)
	messages := adaptertest.Subscribe(t, broker, topic, group)
	expect(t, messages, publish(t, broker, topic, "before", 1))

	names.editAnswers(strings.NewReplacer(names.Addr(), after.Addr()).Replace)
	before.Cut()
	// The first call finds the old address dead.
	if err := broker.Publisher().Publish(topic, adaptertest.Keyed("after", "k")); err != nil {
		require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("after", "k")))
	}
	expect(t, messages, []string{"after"})
}

// The timeout is so long that only the news of the election can end the wait for the heartbeat's answer.
func TestAFrozenMasterIsLeftOnceAnotherIsNamed(t *testing.T) {
	t.Parallel()
	names, frozen, elected := newSwitchboard(t), newSwitchboard(t), newSwitchboard(t)
	names.editAnswers(strings.NewReplacer(names.Addr(), frozen.Addr()).Replace)
	direct := target(t).Open(t, with("queues", "1"))
	topic := adaptertest.Topic(t, direct, group)
	var log adaptertest.Log
	broker := target(t).Open(t, via(names.url), log.AttachWarnings, func(cfg *adapters.Config) { cfg.ConnectTimeout = time.Hour })
	messages := adaptertest.Subscribe(t, broker, topic, group)
	expect(t, messages, publish(t, direct, topic, "before", 1))
	awaitCommitted(t, topic, 1)

	var waiting atomic.Bool
	frozen.inject(func(req *remoting.Command) int {
		if req.Code != requestHeartbeat {
			return 0
		}
		waiting.Store(true)
		return swallow
	})
	eventually(t, "a heartbeat", waiting.Load)
	frozen.Stall()
	names.editAnswers(strings.NewReplacer(names.Addr(), elected.Addr()).Replace)
	expect(t, messages, publish(t, direct, topic, "after", 1))
	log.Await(t, "has a new master")
}

func TestNameServersThatDisagreeHideNoQueue(t *testing.T) {
	t.Parallel()
	direct := target(t).Open(t)
	topic := adaptertest.Topic(t, direct, group)
	sent := publish(t, direct, topic, "m", 4)

	stale := newSwitchboard(t)
	stale.editAnswers(strings.NewReplacer(`QueueNums":4`, `QueueNums":2`).Replace)
	broker := target(t).Open(t, via(stale.url+","+nameServerAddr(t)))
	expect(t, adaptertest.Subscribe(t, broker, topic, group), sent)
}

func TestQueuesThatComeAndGoLoseNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ readQueues, perm int }{
		"fewer read queues":  {1, readWrite},
		"no read permission": {2, writeOnly},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log adaptertest.Log
			op := sharedOperator(t)
			broker := target(t).Open(t, with("queues", "2"), log.AttachWarnings)
			topic := adaptertest.Topic(t, broker, group)
			messages := adaptertest.Subscribe(t, broker, topic, group)
			expect(t, messages, publish(t, broker, topic, "before", 2))

			op.updateTopic(t, topic, c.readQueues, 2, c.perm)
			log.Await(t, "messages wait in queues that cannot be read")
			sent := publish(t, broker, topic, "meanwhile", 2)
			op.updateTopic(t, topic, 3, 3, readWrite)
			sent = append(sent, publish(t, target(t).Open(t), topic, "after", 3)...)
			expect(t, messages, sent)
		})
	}
}

func TestNothingIsSentToAQueueThatNobodyReads(t *testing.T) {
	t.Parallel()
	topic := testenv.Name("topic")
	sharedOperator(t).updateTopic(t, topic, 1, 4, readWrite)
	broker := target(t).Open(t)
	expect(t, adaptertest.Subscribe(t, broker, topic, group), publish(t, broker, topic, "m", 4))
}

// A name server that missed the deletion goes on giving the old route.
func TestATopicThatOnlyTheNameServerRemembers(t *testing.T) {
	t.Parallel()
	broker, strict := target(t).Open(t), target(t).Open(t, noAutoCreate)
	topic := adaptertest.Topic(t, broker)
	sharedOperator(t).deleteTopicOnBroker(t, topic)

	require.ErrorContains(t, strict.Publisher().Publish(topic, adaptertest.Keyed("a", "k")), "not exist")
	sent := publish(t, broker, topic, "m", 4)
	expect(t, adaptertest.Subscribe(t, broker, topic, group), sent)
}

// The look-up is a step of each sync, so an endless one would also stop the heartbeats.
func TestTheWaitForANameServerToLearnATopicEnds(t *testing.T) {
	t.Parallel()
	board := newSwitchboard(t)
	topic := adaptertest.Topic(t, target(t).Open(t))
	board.inject(func(req *remoting.Command) int {
		if req.Code == requestRoute {
			return remoting.CodeNoTopic
		}
		return 0
	})
	broker := target(t).Open(t, via(board.url), func(cfg *adapters.Config) { cfg.ConnectTimeout = 5 * time.Second })
	require.ErrorContains(t, broker.Declare(t.Context(), topic), "has not told the name servers")
}

func TestABrokerThatLacksTheRequestsOfVersion5(t *testing.T) {
	t.Parallel()
	board := newSwitchboard(t)
	var hidden atomic.Bool
	board.inject(func(req *remoting.Command) int {
		switch {
		case req.Code == requestTopicConfig || req.Code == requestGroupConfig:
			return codeNotSupported
		case req.Code == requestRoute && hidden.Swap(false):
			return remoting.CodeNoTopic
		}
		return 0
	})
	broker := target(t).Open(t, via(board.url), with("queues", "3"))
	topic := adaptertest.Topic(t, broker, group)
	expect(t, adaptertest.Subscribe(t, broker, topic, group), publish(t, broker, topic, "m", 3))

	hidden.Store(true)
	require.NoError(t, target(t).Open(t, via(board.url), with("queues", "1")).Declare(t.Context(), topic, group))
	route, err := admin(t).Route(t.Context(), topic)
	require.NoError(t, err)
	assert.Len(t, route.Readable, 3, "an existing topic is not made again")
}

func TestPublishingVerifiesTheCertificate(t *testing.T) {
	t.Parallel()
	withOwnCertificate := func() (*switchboard, string) {
		certFile, keyFile := selfSigned(t)
		cert, err := tls.LoadX509KeyPair(certFile, keyFile)
		require.NoError(t, err)
		return newSwitchboard(t, &tls.Config{Certificates: []tls.Certificate{cert}, ClientAuth: tls.RequireAnyClientCert}), certFile
	}
	trusted, caFile := withOwnCertificate()
	stranger, _ := withOwnCertificate()
	var reached atomic.Bool
	stranger.inject(func(*remoting.Command) int {
		reached.Store(true)
		return 0
	})
	broker := target(t).Open(t, via(trusted.url), func(cfg *adapters.Config) {
		cfg.TLS.CAFile = caFile
		cfg.TLS.CertFile, cfg.TLS.KeyFile = selfSigned(t)
	})
	first, second := adaptertest.Topic(t, broker), adaptertest.Topic(t, broker)
	require.NoError(t, broker.Publisher().Publish(first, adaptertest.Keyed("a", "k")))

	trusted.editAnswers(strings.NewReplacer(trusted.Addr(), stranger.Addr()).Replace)
	err := broker.Publisher().Publish(second, adaptertest.Keyed("a", "k"))
	require.ErrorIs(t, err, oncemill.ErrUnavailable)
	require.ErrorContains(t, err, "unknown authority")
	assert.False(t, reached.Load())
}

// With no deadline of its own, a look-up must not wait for the silent one's timeout.
func TestASilentNameServerHoldsUpNoLookUp(t *testing.T) {
	t.Parallel()
	silent, _ := testenv.Proxy(t, testenv.URL(t, testenv.RocketMQ))
	silent.Stall()
	client := remoting.NewClient(remoting.Config{NameServers: []string{silent.Addr(), nameServerAddr(t)}, Timeout: time.Hour}, remoting.Events{})
	defer client.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(adaptertest.Patience, cancel).Stop()
	_, err := client.Route(ctx, testenv.Name("missing"))
	require.True(t, remoting.HasCode(err, remoting.CodeNoTopic), "the error is %v", err)
}
