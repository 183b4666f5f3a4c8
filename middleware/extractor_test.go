package middleware_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire/identity"
	"github.com/oncemill/oncemill/middleware"
)

var jsonIDs = map[string]string{
	`{"bizId": "A-1"}`:                   "A-1",
	`{"bizId": " a "}`:                   " a ",
	"\uFEFF" + `{"bizId": "A-1"}`:        "A-1",
	`{"biz\u0049d": "\u8ba2\u5355"}`:     "订单",
	`{"bizId": 1234567890123456789}`:     "1234567890123456789",
	`{"bizId": 12345678901234567890123}`: "12345678901234567890123",
	`{"bizId": -7}`:                      "-7",
	`{"BIZID": "A-1"}`:                   "A-1",
	`{"order": {"bizId": "A-1"}}`:        "uuid",
	`[{"bizId": "A-1"}]`:                 "uuid",
	`{"bizId": "A-1"`:                    "uuid",
	"\x00\xff":                           "uuid",
	``:                                   "uuid",
}

var refusedJSONIDs = []string{
	`{"bizId": 1e3}`, `{"bizId": 1.0}`, `{"bizId": -0}`, `{"bizId": null}`, `{"bizId": true}`, `{"bizId": {}}`, `{"bizId": ""}`,
	`{"bizId": "\ud800"}`, "{\"bizId\": \"\xff\"}", `{"bizId": "a", "bizId": "b"}`,
}

func TestTheDefaultID(t *testing.T) {
	extract := middleware.DefaultID()
	for payload, want := range jsonIDs {
		msg := message.NewMessage("uuid", []byte(payload))
		require.Equal(t, want, must(extract(msg)), payload)
		msg.Metadata.Set(oncemill.MetadataBizID, "header")
		require.Equal(t, "header", must(extract(msg)), payload)
	}
	for _, payload := range refusedJSONIDs {
		_, err := extract(message.NewMessage("uuid", []byte(payload)))
		require.ErrorIs(t, err, oncemill.ErrInvalidKey, payload)
		require.True(t, oncemill.IsPermanent(err))
	}
}

func TestIDsFromTheDelivery(t *testing.T) {
	msg := message.NewMessage("uuid", nil)
	require.Empty(t, must(middleware.FromOffset()(msg)))
	require.Empty(t, must(middleware.FromBrokerKey()(msg)))

	msg.SetContext(oncemill.WithDelivery(t.Context(), oncemill.Delivery{Topic: "orders", Partition: "3", Key: "k"}))
	require.Equal(t, "orders/3/0", must(middleware.FromOffset()(msg)))
	require.Equal(t, "k", must(middleware.FromBrokerKey()(msg)))

	msg.SetContext(oncemill.WithDelivery(t.Context(), oncemill.Delivery{Topic: "orders", Offset: -1}))
	require.Empty(t, must(middleware.FromOffset()(msg)), "messages with no offset must not share an id")
}

// FuzzFromJSON holds every id that is found to what encoding/json reads.
func FuzzFromJSON(f *testing.F) {
	for payload := range jsonIDs {
		f.Add([]byte(payload))
	}
	for _, payload := range refusedJSONIDs {
		f.Add([]byte(payload))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		id, err := middleware.FromJSON("bizId")(message.NewMessage("", payload))
		if err != nil {
			require.Empty(t, id)
			return
		}
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(bytes.TrimPrefix(payload, []byte("\uFEFF")), &fields)
		want := string(fields["bizId"])
		_ = json.Unmarshal(fields["bizId"], &want) // a number keeps its digits
		require.Equal(t, want, id)
	})
}

// FuzzDefaultID holds that a payload with an exact bizId that is not blank keeps it, whatever other
// spellings it has, and that any other id is one that encoding/json finds too.
func FuzzDefaultID(f *testing.F) {
	for payload := range jsonIDs {
		f.Add([]byte(payload))
	}
	f.Add([]byte(`{"BizID": "a", "bizId": "b", "bizid": null}`))
	f.Add([]byte(`{"BizID": "a", "bizId": ""}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		msg := message.NewMessage("", payload)
		id, err := middleware.DefaultID()(msg)
		if exact, exactErr := middleware.FromJSON("bizId")(msg); exact != "" || exactErr != nil && !errors.Is(exactErr, identity.ErrBlank) {
			require.Equal(t, exact, id)
			require.Equal(t, exactErr, err)
			return
		}
		var order struct{ BizID json.RawMessage }
		_ = json.Unmarshal(bytes.TrimPrefix(payload, []byte("\uFEFF")), &order)
		if want := string(order.BizID); err == nil && want != "null" && want != `""` {
			_ = json.Unmarshal(order.BizID, &want)
			require.Equal(t, want, id)
		}
	})
}
