package outbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/outbox"
)

// lastSent keeps the metadata of the last message that it was given.
type lastSent struct {
	message.Publisher
	md message.Metadata
}

func (p *lastSent) Publish(_ string, msgs ...*message.Message) error {
	p.md = msgs[len(msgs)-1].Metadata
	return nil
}

func stampOne(t *testing.T, payload string, md message.Metadata) (message.Metadata, error) {
	t.Helper()
	sent := &lastSent{}
	pub, err := outbox.Stamp(sent)
	require.NoError(t, err)
	err = pub.Publish("orders", &message.Message{UUID: "uuid", Payload: []byte(payload), Metadata: md})
	return sent.md, err
}

func TestTheStampTakesTheIDThatThePayloadGives(t *testing.T) {
	for payload, want := range map[string]string{
		`{"bizId":"X"}`: "X", `{"BizID":7}`: "7", `{"bizId":null}`: "uuid", `{"BizID":""}`: "uuid", `{"biz_id":"X"}`: "uuid",
	} {
		md, err := stampOne(t, payload, nil)
		require.NoError(t, err)
		assert.Equal(t, message.Metadata{"bizId": want, "bizType": "orders", "key": want}, md, payload)
	}
}

func TestTheStampRefusesBadInputInAShortError(t *testing.T) {
	huge := strings.Repeat("9", 1<<20)
	for _, c := range []struct {
		payload string
		md      message.Metadata
		cause   string
	}{
		{md: message.Metadata{"executeTime": "1798639853"}, cause: "in seconds, and must be in Unix milliseconds"},
		{md: message.Metadata{"EXECUTETIME": "1798639853"}, cause: "in seconds"},
		{md: message.Metadata{delay.DelayedUntilKey: time.UnixMilli(1798639853).Format(time.RFC3339)}, cause: "in seconds"},
		{md: message.Metadata{"executeTime": "1798639853000000"}, cause: "milliseconds"},
		{md: message.Metadata{"executeTime": huge}, cause: "milliseconds"},
		{md: message.Metadata{delay.DelayedForKey: huge}, cause: "not a duration"},
		{md: message.Metadata{delay.DelayedUntilKey: huge}, cause: "not an RFC 3339 time"},
		{payload: `{"bizId":1.` + huge + `}`, cause: "not a string or a plain integer"},
		{payload: `{"bizId":` + huge + `}`, cause: "the limit is 255"},
		{payload: strings.Repeat(`{"a":`, 10_001), cause: "nested over 10000 deep"},
	} {
		_, err := stampOne(t, c.payload, c.md)
		if assert.Error(t, err, c.cause) && assert.Less(t, len(err.Error()), 300, c.cause) {
			assert.ErrorContains(t, err, c.cause)
			assert.True(t, oncemill.IsPermanent(err), c.cause)
		}
	}
}
