package rocketmq_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// The cases share a cluster, which takes long to start. The last one breaks it.
func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.Private(t, testenv.RocketMQ.Cluster())
	hosts := strings.Split(strings.TrimPrefix(cluster.URL(), "rocketmq://"), ",")
	t.Run("a master that has stepped down is not believed", func(t *testing.T) { testSteppingDown(t, hosts) })
	t.Run("work moves while name servers disagree", func(t *testing.T) { testDisagreeingNameServers(t, cluster, hosts) })
}

// The master confirms each message, and a slave answers in its place from then on.
func testSteppingDown(t *testing.T, hosts []string) {
	t.Helper()
	target := adaptertest.Target{URL: "rocketmq://" + strings.Join(hosts, ","), Driver: rocketmq.Driver()}
	direct := target.Open(t, with("queues", "1"))
	topic := adaptertest.Topic(t, direct, group)
	publish(t, direct, topic, "m", 1)
	client := remoting.NewClient(remoting.Config{NameServers: hosts, Timeout: adaptertest.Patience}, remoting.Events{})
	defer client.Close()
	route, err := client.Route(t.Context(), topic)
	require.NoError(t, err)
	master := route.Addrs()[0]
	masterHost, port, _ := strings.Cut(master, ":")
	slaveHost, _, _ := strings.Cut(hosts[slices.IndexFunc(hosts, func(h string) bool { return !strings.HasPrefix(h, masterHost+":") })], ":")
	board := startSwitchboard(t, &switchboard{nameServer: hosts[0], broker: master, afterwards: slaveHost + ":" + port})

	publisher := target.Open(t, via(board.url), func(cfg *adapters.Config) { cfg.NoAutoCreate = true }).Publisher()
	for _, msgs := range []message.Messages{adaptertest.Numbered(1, 1), adaptertest.Numbered(3, 1)} {
		err := publisher.Publish(topic, msgs...)
		assert.ErrorIs(t, err, oncemill.ErrUnavailable)
		assert.ErrorContains(t, err, "no longer the master")
	}

	member := remoting.Member{Group: groupName(topic), Topics: []string{topic}}
	batch, err := client.Pull(t.Context(), master, member, route.Readable[0], 0, 1, time.Minute)
	require.NoError(t, err)
	require.Len(t, batch.Messages, 1)
	sendBack := func(addr string) error {
		return client.SendBack(t.Context(), addr, member.Group, route.Readable[0], batch.Messages[0].MessageExt, 16)
	}
	assert.NoError(t, sendBack(master))
	assert.ErrorContains(t, sendBack(board.Addr()), "no longer the master")
}

// The master is cut off together with one of two name servers, which goes on naming it.
func testDisagreeingNameServers(t *testing.T, cluster *testenv.Server, hosts []string) {
	t.Helper()
	master := int(cluster.Ctl("leader")[0] - '1')
	target := adaptertest.Target{URL: "rocketmq://" + hosts[master] + "," + hosts[(master+1)%3], Driver: rocketmq.Driver()}
	log := &adaptertest.Log{}
	broker := target.Open(t, log.Attach)
	topic := adaptertest.Topic(t, broker, "stock")
	messages := adaptertest.Subscribe(t, broker, topic, "stock")
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("before", "k")))
	adaptertest.Receive(t, messages)

	cluster.Ctl("cut-off", string(rune('1'+master)))
	adaptertest.PublishEventually(t, broker, topic, adaptertest.Keyed("after", "k"))
	for adaptertest.Receive(t, messages).UUID != "after" {
		t.Log("the first ack had not reached the new master")
	}
	assert.True(t, log.Has("level=WARN", "has a new master"), log.String())
}
