package rocketmq_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters/rocketmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// The master is cut off together with one of two name servers, which goes on naming it.
func TestWorkMovesToTheNewMasterWhileNameServersDisagree(t *testing.T) {
	t.Parallel()
	cluster := testenv.Private(t, testenv.RocketMQ.Cluster())
	hosts := strings.Split(strings.TrimPrefix(cluster.URL(), "rocketmq://"), ",")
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
