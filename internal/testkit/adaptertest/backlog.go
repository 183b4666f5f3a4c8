package adaptertest

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

// AwaitBacklog waits until the topic has exactly these groups and counts, whether or not they are running.
func AwaitBacklog(t *testing.T, broker *adapters.Broker, topic string, want ...adapters.Backlog) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		got, err := broker.Backlog(t.Context(), topic)
		require.NoError(c, err)
		for i := range got {
			got[i].Running = false
		}
		assert.Equal(c, want, got)
	}, Patience, poll)
}

// The observer stands for an operator's command, which knows only what the broker tells it.
func testBacklog(t *testing.T, target Target) {
	const idle, gone, late = "a: b%.é", "gone", "late"
	has := func(name string, messages int64) adapters.Backlog {
		return adapters.Backlog{Group: name, Messages: messages, Exact: !target.InexactBacklog}
	}
	service, observer := target.Open(t), target.Open(t)
	missing, err := observer.Backlog(t.Context(), testenv.Name("topic"))
	require.NoError(t, err)
	assert.Empty(t, missing)

	Topic(t, service, "elsewhere")
	topic := Topic(t, service, group, idle)
	leaving := target.Open(t)
	unacked := Subscribe(t, leaving, topic, gone)
	sent := PublishRound(t, service, topic, "sent")
	for range sent {
		NackOnClosing(Next(t, unacked))
	}
	require.NoError(t, leaving.Close())
	AwaitBacklog(t, observer, topic, has(idle, roundKeys), has(gone, roundKeys), has(group, roundKeys))

	require.NoError(t, service.DeclareFrom(t.Context(), topic, late, adapters.FromNow()))
	messages := Subscribe(t, service, topic, group)
	held := Next(t, messages)
	FirstArrivals(t, messages, roundKeys-1)
	var asking sync.WaitGroup
	for range 4 {
		asking.Go(func() {
			groups, err := observer.Backlog(t.Context(), topic)
			if assert.NoError(t, err) && assert.Len(t, groups, 4, "calls at once each see every group") && !target.InexactBacklog {
				assert.Positive(t, groups[3].Messages, "a handler holds a message")
			}
		})
	}
	asking.Wait()
	held.Ack()
	AwaitBacklog(t, observer, topic, has(idle, roundKeys), has(gone, roundKeys), has(late, 0), has(group, 0))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		groups, err := observer.Backlog(t.Context(), topic)
		require.NoError(c, err)
		for _, g := range groups {
			assert.Equal(c, g.Group == group, g.Running, g.Group)
		}
	}, Patience, poll)

	require.NoError(t, observer.Close())
	_, err = observer.Backlog(t.Context(), topic)
	requireUnavailable(t, err)
}
