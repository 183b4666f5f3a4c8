package rocketmq

import (
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
)

func FuzzMarshalRoundTrip(f *testing.F) {
	f.Add("id", "name", "value", []byte("payload"))
	f.Add("", "", "", []byte{})
	f.Add("\x02\xff", "a", "b\x02DELAY\x013", []byte{0})
	f.Add("=", "key", "\x01", []byte{0})
	for _, name := range append([]string{propertyEmpty, propertyEscaped, propertyEscapedUUID, "TIMER_DELIVER_MS", "bizId", MetadataKeys}, reservedNames...) {
		f.Add("id", name, "a b\x02", []byte{0})
		f.Add("id", name, "3", []byte{0})
	}
	f.Fuzz(func(t *testing.T, uuid, name, value string, payload []byte) {
		sent := message.NewMessage(uuid, payload)
		sent.Metadata.Set(name, value)
		out, err := marshal("topic", sent)
		if err != nil {
			require.True(t, oncemill.IsPermanent(err))
			require.True(t, name == MetadataTag || len(uuid+name+value) > maxPropertyBytes/10, "refused: %v", err)
			return
		}
		require.NotEmpty(t, out.native.Body)
		stored := &primitive.MessageExt{}
		stored.Body = out.native.Body
		stored.UnmarshalProperties([]byte(strings.ToValidUTF8(out.native.MarshallProperties(), "?")))
		require.Equal(t, out.native.GetProperties(), stored.GetProperties(), "a property was lost or injected")
		require.Empty(t, stored.GetProperty(primitive.PropertyDelayTimeLevel))

		got, _ := unmarshal(stored)
		require.Equal(t, uuid, got.UUID)
		require.Equal(t, sent.Metadata, got.Metadata)
		require.Equal(t, string(payload), string(got.Payload))
	})
}

// Messages outlive the release that sent them.
func TestTheEscapedPropertiesAreFixed(t *testing.T) {
	props, err := properties(&message.Message{
		UUID:     "a\x02 b",
		Metadata: message.Metadata{"plain": "茶\x00", "empty": "", "DELAY": "3", "split": "a\x01", "\xff": "a b"},
	})
	require.NoError(t, err)
	delete(props, primitive.PropertyUniqueClientMessageIdKeyIndex) // random
	assert.Equal(t, map[string]string{
		"plain":             "茶\x00",
		"_oncemill_uuid":    "=a%02+b",
		"_oncemill_escaped": "DELAY=3&empty=&split=a%01&%FF=a+b",
	}, props)
}

func TestMarshalRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		metadata message.Metadata
		size     int
		want     string
	}{
		"payload":   {size: maxPayloadBytes + 1, want: "the payload is 15728641 bytes, the limit is 15728640"},
		"metadata":  {metadata: message.Metadata{"a": strings.Repeat("v", maxPropertyBytes)}, want: "the limit is 30000"},
		"two tags":  {metadata: message.Metadata{MetadataTag: "a||b"}, want: "cannot be a tag"},
		"space tag": {metadata: message.Metadata{MetadataTag: "a "}, want: "cannot be a tag"},
	} {
		_, err := marshal("topic", &message.Message{UUID: "id", Metadata: c.metadata, Payload: make([]byte, c.size)})
		require.ErrorContains(t, err, c.want, name)
		assert.True(t, oncemill.IsPermanent(err), name)
	}
}

func TestMalformedEscapesReachTheHandler(t *testing.T) {
	stored := &primitive.MessageExt{MsgId: "id"}
	stored.WithProperty(propertyEscaped, "good=1&bad=%zz")
	got, _ := unmarshal(stored)
	assert.Equal(t, "id", got.UUID)
	assert.Equal(t, message.Metadata{"good": "1", propertyEscaped: "good=1&bad=%zz"}, got.Metadata)
}
