package rabbitmq_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
)

func TestBacklogFollowsDeletedQueues(t *testing.T) {
	t.Parallel()
	target := shared(t)
	broker, ch := target.Open(t), rawChannel(t, target.URL)
	topic := adaptertest.Topic(t, broker, "kept", "retired")
	remove := func(queue string) {
		_, err := ch.QueueDelete(topic+queue, false, false, false)
		require.NoError(t, err)
	}

	remove(":retired")
	adaptertest.AwaitBacklog(t, broker, topic, adapters.Backlog{Group: "kept"})
	remove(":%roster")
	_, err := broker.Backlog(t.Context(), topic)
	require.ErrorContains(t, err, "declare them again")
	require.NoError(t, broker.Declare(t.Context(), topic, "kept"))
	adaptertest.AwaitBacklog(t, broker, topic, adapters.Backlog{Group: "kept"})

	// As when a policy has expired the empty entry, so that a name comes first.
	require.NoError(t, broker.Declare(t.Context(), topic, "added"))
	_, found, err := ch.Get(topic+":%roster", true)
	require.NoError(t, err)
	require.True(t, found)
	adaptertest.AwaitBacklog(t, broker, topic, adapters.Backlog{Group: "added"}, adapters.Backlog{Group: "kept"})
}
