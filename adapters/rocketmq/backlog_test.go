package rocketmq_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestBacklogHasForeignGroupsAndRetries(t *testing.T) {
	t.Parallel()
	broker, observer := target(t).Open(t, with("consume", "concurrent", "queues", "1")), target(t).Open(t)
	topic, foreign := adaptertest.Topic(t, broker, group), testenv.Name("java")
	require.NoError(t, broker.Publisher().Publish(topic, adaptertest.Keyed("a", "k")))
	client := admin(t)
	defer client.Close()
	require.NoError(t, client.CreateGroup(t.Context(), brokerAddr(t), foreign))
	require.NoError(t, client.Commit(t.Context(), brokerAddr(t), foreign, queue(topic, 0), 0))

	messages := adaptertest.Subscribe(t, broker, topic, group)
	adaptertest.Next(t, messages).Nack()
	awaitCommitted(t, topic, 1)
	retried := adaptertest.Next(t, messages)
	adaptertest.AwaitBacklog(t, observer, topic, adapters.Backlog{Group: foreign, Messages: 1}, adapters.Backlog{Group: group, Messages: 1})
	retried.Ack()
	adaptertest.AwaitBacklog(t, observer, topic, adapters.Backlog{Group: foreign, Messages: 1}, adapters.Backlog{Group: group})
}

func TestBacklogNeedsEveryMaster(t *testing.T) {
	t.Parallel()
	board := newSwitchboard(t)
	broker := target(t).Open(t, via(board.url))
	topic := adaptertest.Topic(t, broker, group)
	for _, c := range []struct {
		what string
		edit func(string) string
	}{
		{"only its slave is listed", alsoBroker("broker-b", 1, deadAddr(t))},
		{"it does not answer", alsoBroker("broker-b", 0, deadAddr(t))},
		{"the name server has forgotten it", func(answer string) string { return answer }},
	} {
		board.editAnswers(c.edit)
		_, err := broker.Backlog(t.Context(), topic)
		assert.ErrorIs(t, err, oncemill.ErrUnavailable, c.what)
	}
}
