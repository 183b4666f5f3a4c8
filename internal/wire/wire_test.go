package wire_test

import (
	"encoding/hex"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/wire"
)

func TestTheDigestIsFixed(t *testing.T) {
	digest := wire.Digest(oncemill.Key{Consumer: "c", BizType: "t", BizID: "A-1", ExecuteTime: 7})
	require.Equal(t, "d37115a800cf63888b46f5f86870358de31c51479c0b2b1cb6b10fa59c2403b3", hex.EncodeToString(digest[:]))
	require.NotEqual(t, wire.Digest(oncemill.Key{BizType: "a", BizID: "bc"}), wire.Digest(oncemill.Key{BizType: "ab", BizID: "c"}))
}

func TestOnlyAnnouncedQuotesAreRemoved(t *testing.T) {
	const announced = `{"bizId": "java.lang.String"}`
	for _, c := range []struct{ value, types, want string }{
		{`"A-1"`, announced, `A-1`},
		{`A-1`, announced, `A-1`},
		{`"A-1"`, ``, `"A-1"`},
		{`"A-1"`, `{"key": "java.lang.String"}`, `"A-1"`},
		{`"A-1`, announced, `"A-1`},
		{`"\ud800"`, announced, `"\ud800"`},
	} {
		require.Equal(t, c.want, wire.Header(message.Metadata{"bizId": c.value, "spring_json_header_types": c.types}, "bizId"))
	}
}

func TestTheStoredFormOfMetadataIsFixed(t *testing.T) {
	for want, md := range map[string]message.Metadata{
		`{}`:                           nil,
		`{"a":"\u0000","b":"\u003c茶"}`: {"b": "<茶", "a": "\x00"},
		`[["YQ==","/w=="]]`:            {"a": "\xff"},
	} {
		require.Equal(t, want, string(wire.EncodeMetadata(md)))
	}
}

func TestTheEscapedFormOfMetadataIsFixed(t *testing.T) {
	out := map[string]string{}
	wire.EscapeMetadata(out, message.Metadata{"plain": "a b", "z": "\xff +", "a&=": ""}, func(name, _ string) bool { return name == "plain" })
	require.Equal(t, map[string]string{"plain": "a b", "_oncemill_escaped": "a%26%3D=&z=%FF+%2B"}, out)

	md, ok := wire.UnescapeMetadata(out[wire.MetadataEscaped])
	require.True(t, ok)
	require.Equal(t, message.Metadata{"z": "\xff +", "a&=": ""}, md)
	for _, malformed := range []string{"", "a", "a=1&", "a=%zz", "%zz=1"} {
		_, ok := wire.UnescapeMetadata(malformed)
		require.False(t, ok, malformed)
	}
}

func FuzzMetadataRoundTrips(f *testing.F) {
	f.Add("bizId", "A-1", "", "")
	f.Add("\xff", "\x00", "<\u2028>", "\"\\")
	f.Add("a", "\xed\xa0\x80", "b", "\uFFFD")
	f.Fuzz(func(t *testing.T, name1, value1, name2, value2 string) {
		md := message.Metadata{name1: value1, name2: value2}
		decoded, err := wire.DecodeMetadata(wire.EncodeMetadata(md))
		require.NoError(t, err)
		require.Equal(t, md, decoded)
	})
}

// All of them decode to U+FFFD, so two ids would become one.
func TestMetadataWithALoneSurrogateIsRefused(t *testing.T) {
	_, err := wire.DecodeMetadata([]byte(`{"bizId": "A\ud800"}`))
	require.ErrorContains(t, err, "surrogate")
	md, err := wire.DecodeMetadata([]byte(`{"a": "\ud83d\ude00 \uFFFD \ufffd ` + "\uFFFD" + `"}`))
	require.NoError(t, err)
	require.Equal(t, "😀 \uFFFD \uFFFD \uFFFD", md["a"])
}

func FuzzDecodeMetadata(f *testing.F) {
	for _, stored := range []string{``, `null`, ` {"a": "b"}`, `{"a": 1}`, `[["YQ==", "/w=="]]`, `[[]]`, "\xff"} {
		f.Add([]byte(stored))
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		md, err := wire.DecodeMetadata(stored)
		require.NotNil(t, md)
		if err != nil {
			require.Empty(t, md)
		}
	})
}

func FuzzReplayRoundTrips(f *testing.F) {
	f.Add("deduct", "a&b=c", "\xff;%", int64(7), "orders", []byte{1})
	f.Add("", "", "", int64(-1), "", []byte{})
	f.Fuzz(func(t *testing.T, consumer, bizType, bizID string, executeTime int64, topic string, letter []byte) {
		r := wire.Replay{Store: -executeTime, Key: oncemill.Key{Consumer: consumer, BizType: bizType, BizID: bizID, ExecuteTime: executeTime}, Topic: topic, Letter: letter}
		decoded, ok := wire.DecodeReplay(r.Encode())
		require.Equal(t, r.Key.Validate() == nil && len(letter) > 0, ok)
		if ok {
			require.Equal(t, r, decoded)
		}
	})
}

func FuzzExecuteTime(f *testing.F) {
	for _, text := range []string{"", "0", "1798200000000", "-1", "1e3", "253402300800000", " 1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ms, err := wire.ExecuteTime(message.Metadata{oncemill.MetadataExecuteTime: text})
		want, parseErr := strconv.ParseInt(text, 10, 64)
		if text != "" && (parseErr != nil || want < 0 || want > wire.MaxExecuteTime) {
			require.ErrorIs(t, err, oncemill.ErrInvalidKey)
			return
		}
		require.NoError(t, err)
		require.Equal(t, want, ms)
	})
}
