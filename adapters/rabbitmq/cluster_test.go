package rabbitmq_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// The first node has the groups' leaders, their classic queues and the subscribers' connections.
// Cut off from the others, it keeps those connections open, and delivers nothing.
func TestGroupsGoOnWithoutANodeThatIsCutOff(t *testing.T) {
	t.Parallel()
	cluster := testenv.Private(t, testenv.RabbitMQ.Cluster())
	target := adaptertest.Target{URL: cluster.URL() + "?single_active_consumer=true&heartbeat=4s", Driver: rabbitmq.Driver()}
	groups := []string{"declaring", "reading", "late", "late-reading"}
	logs := []*adaptertest.Log{{}, {}}
	declaring := target.Open(t, logs[0].Attach)
	noAutoCreate := func(cfg *adapters.Config) { cfg.NoAutoCreate = true }
	reading := target.Open(t, logs[1].Attach, noAutoCreate)
	topic := adaptertest.Topic(t, declaring, groups...)
	running := []<-chan *message.Message{adaptertest.Subscribe(t, declaring, topic, groups[0]), adaptertest.Subscribe(t, reading, topic, groups[1])}
	require.NoError(t, declaring.Publisher().Publish(topic, adaptertest.Keyed("before", "k")))
	for _, messages := range running {
		adaptertest.Receive(t, messages)
	}
	found, err := declaring.Backlog(t.Context(), topic)
	require.NoError(t, err)
	require.Len(t, found, len(groups))

	cluster.Ctl("cut-off", "1")
	defer cluster.Kill() // or each broker would wait for that node as it closes
	// RabbitMQ leaves a request about the classic queues unanswered for a minute, which is past this.
	patient := func(cfg *adapters.Config) { cfg.ConnectTimeout, cfg.PublishTimeout = 45*time.Second, 45*time.Second }
	// These three start at the node that is cut off.
	late, lateDeclaring, lateReading := target.Open(t, patient), target.Open(t, patient), target.Open(t, noAutoCreate)
	var starting errgroup.Group
	var lateMessages [2]<-chan *message.Message
	starting.Go(func() error { return lateDeclaring.Declare(t.Context(), topic, groups...) })
	for i, broker := range []*adapters.Broker{late, lateReading} {
		starting.Go(func() (err error) {
			lateMessages[i], err = broker.Subscriber(groups[2+i]).Subscribe(t.Context(), topic)
			return err
		})
	}
	require.NoError(t, starting.Wait())

	elsewhere := target.Open(t, func(cfg *adapters.Config) { cfg.URL = strings.Replace(cfg.URL, "127.0.2.1", "127.0.2.2", 1) })
	adaptertest.PublishEventually(t, elsewhere, topic, adaptertest.Keyed("after", "k"))
	for _, messages := range lateMessages {
		assert.Equal(t, []string{"before", "after"}, adaptertest.FirstArrivals(t, messages, 2))
	}
	for i, messages := range running {
		for adaptertest.Receive(t, messages).UUID != "after" {
			t.Log("the first ack did not reach the other nodes")
		}
		logs[i].Await(t, "cut off from its cluster")
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err = late.Backlog(ctx, topic)
	require.ErrorIs(t, err, oncemill.ErrUnavailable, "a count without the roster could miss a group")
}
