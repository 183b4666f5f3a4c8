package rabbitmq

import (
	"math"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/wire"
)

func FuzzMetadataRoundTrips(f *testing.F) {
	f.Add("id", "CC", "_oncemill_CC", "v")
	f.Add("", "x-death", "_oncemill_x-death", "")
	f.Add("id", uuidHeader, "_oncemill_", "\xff")
	f.Fuzz(func(t *testing.T, id, one, two, value string) {
		msg := message.NewMessage(id, nil)
		msg.Metadata[one], msg.Metadata[two] = value, value+"2"
		p, err := marshaler{}.Marshal(msg)
		require.NoError(t, err)
		got := decode(amqp091.Delivery{Headers: p.Headers, MessageId: p.MessageId})
		require.Equal(t, id, got.UUID)
		require.Equal(t, msg.Metadata, got.Metadata)
	})
}

// A guard behind the stock subscriber must find it.
func TestTheReplayHeaderKeepsItsName(t *testing.T) {
	msg := message.NewMessage("id", nil)
	msg.Metadata[wire.MetadataReplay] = "v"
	p, err := marshaler{}.Marshal(msg)
	require.NoError(t, err)
	require.Equal(t, "v", p.Headers[wire.MetadataReplay])
}

func TestNumbersThatJSONLacksStillRender(t *testing.T) {
	require.Equal(t, `["NaN","+Inf"]`, headerText([]any{math.NaN(), math.Inf(1)}))
}
