package rocketmq

import (
	"bytes"
	"compress/zlib"
	"io"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/wire"
)

// The SysFlag of a body in each format.
const (
	flagLZ4  = 0x101
	flagZstd = 0x201
	flagZlib = 0x301
)

func compress(tb testing.TB, sysFlag int32, plain []byte) []byte {
	tb.Helper()
	var out bytes.Buffer
	var w io.WriteCloser
	switch sysFlag {
	case flagLZ4:
		frame := lz4.NewWriter(&out)
		require.NoError(tb, frame.Apply(lz4.BlockSizeOption(lz4.Block64Kb)))
		w = frame
	case flagZstd:
		w, _ = zstd.NewWriter(&out)
	default:
		w, _ = zlib.NewWriterLevel(&out, zlib.BestSpeed)
	}
	_, err := w.Write(plain)
	require.NoError(tb, err)
	require.NoError(tb, w.Close())
	return out.Bytes()
}

func storedWith(sysFlag int32, body []byte) *primitive.MessageExt {
	return &primitive.MessageExt{MsgId: "id", SysFlag: sysFlag, Message: primitive.Message{Body: body}}
}

func TestABodyThatCannotBeUnpackedIsKeptAsItCame(t *testing.T) {
	t.Parallel()
	unreadable := func(sysFlag int32, body []byte, cause string) {
		t.Helper()
		msg, _ := unmarshal(storedWith(sysFlag, body))
		assert.Contains(t, msg.Metadata[wire.MetadataUnreadable], cause, "flag %#x", sysFlag)
		assert.True(t, bytes.Equal(body, msg.Payload), "flag %#x", sysFlag)
	}
	for _, sysFlag := range []int32{flagLZ4, flagZstd, flagZlib} {
		unreadable(sysFlag, []byte("never compressed"), "is not valid")
		whole := compress(t, sysFlag, bytes.Repeat([]byte("tea "), 100))
		body, err := plainBody(storedWith(sysFlag, whole), 400)
		require.NoError(t, err)
		assert.Len(t, body, 400)
		_, err = plainBody(storedWith(sysFlag, whole), 399)
		require.ErrorContains(t, err, "more than 399 bytes")
		for n := 1; n < len(whole); n++ {
			unreadable(sysFlag, whole[:n], "is not valid")
		}
	}
	unreadable(0x401, []byte("x"), "unknown format 4")
	unreadable(remoting.FlagPacked, []byte("x"), "malformed batch")
}

func FuzzCompressedBody(f *testing.F) {
	for _, sysFlag := range []int32{flagLZ4, flagZstd, flagZlib} {
		f.Add(sysFlag, compress(f, sysFlag, bytes.Repeat([]byte("tea "), 100)))
	}
	f.Fuzz(func(t *testing.T, sysFlag int32, body []byte) {
		msg, _ := unmarshal(storedWith(sysFlag, body))
		if msg.Metadata[wire.MetadataUnreadable] != "" {
			require.Equal(t, string(body), string(msg.Payload))
		}
		require.LessOrEqual(t, len(msg.Payload), max(len(body), wire.MaxUnpackedBytes))
	})
}

// A service that passes on the properties of our message may give its own another tag.
func TestTheRealTagWinsOverACopiedOne(t *testing.T) {
	t.Parallel()
	stored := storedWith(0, []byte("body"))
	stored.WithProperties(map[string]string{propertyUUID: "ours", MetadataTag: "PAID", primitive.PropertyTags: "REFUNDED"})
	msg, _ := unmarshal(stored)
	assert.Equal(t, "REFUNDED", msg.Metadata[MetadataTag])
}
