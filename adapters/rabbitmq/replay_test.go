package rabbitmq_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestAReplayOnASharedTopicExchangeReachesNobodyElse(t *testing.T) {
	t.Parallel()
	target := shared(t, rabbitmq.WithConfig(func(_ string, cfg *amqp.Config) {
		cfg.Exchange.Type = "topic"
		cfg.QueueBind.GenerateRoutingKey = func(string) string { return "order.*" }
	}))
	exchange, ch := testenv.Name("events"), rawChannel(t, target.URL)
	require.NoError(t, ch.ExchangeDeclare(exchange, "topic", true, false, false, false, nil))
	theirs, err := ch.QueueDeclare("", false, true, true, false, nil)
	require.NoError(t, err)
	require.NoError(t, ch.QueueBind(theirs.Name, "#", exchange, false, nil))
	require.NoError(t, target.Open(t).Declare(t.Context(), exchange, "g"))
	publishRaw(t, target.URL, exchange, "order.paid", amqp091.Publishing{MessageId: "1", Body: []byte(orderA)})

	seen := adaptertest.CheckReplay(t, target, exchange, "g")
	assert.Equal(t, "order.paid", seen.Metadata["amqpRoutingKey"])
	theirs, err = ch.QueueDeclarePassive(theirs.Name, false, true, true, false, nil)
	require.NoError(t, err)
	assert.Equal(t, 1, theirs.Messages, "the other team has only the original")
}
