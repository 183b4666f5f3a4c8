package rabbitmq

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/wire"
)

func FuzzABatchSplitsWithoutLoss(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x01a\x00\x00\x00\x00"))
	f.Add([]byte("\xff\xff\xff\xffa"))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, batch []byte) {
		bodies, err := splitBatch(batch, batchFormat)
		if err != nil {
			return
		}
		require.NotEmpty(t, bodies, "a delivery with no message would be acked unseen")
		var joined []byte
		for _, body := range bodies {
			joined = append(binary.BigEndian.AppendUint32(joined, uint32(len(body))), body...)
		}
		require.Equal(t, batch, joined)
	})
}

func TestABatchPastTheLimitIsRefused(t *testing.T) {
	_, err := splitBatch(make([]byte, 4*(maxBatchMessages+1)), batchFormat)
	require.ErrorContains(t, err, "more than 100000")
}

func FuzzDecompressIsBounded(f *testing.F) {
	f.Add([]byte("x\x9cK\x04\x00\x00b\x00b"), "deflate:UTF-8")
	f.Add([]byte("PK\x05\x06"+strings.Repeat("\x00", 18)), "zip")
	f.Add([]byte("\x1f\x8b"), " ,:gzip")
	f.Fuzz(func(t *testing.T, body []byte, encoding string) {
		plain, rest, err := decompress(body, encoding)
		if err != nil {
			require.Less(t, len(err.Error()), 1000)
			return
		}
		require.LessOrEqual(t, len(plain), max(len(body), wire.MaxUnpackedBytes))
		require.Contains(t, encoding, rest)
	})
}

func FuzzAdoptSettingYieldsValidArguments(f *testing.F) {
	const start = "PRECONDITION_FAILED - inequivalent arg 'x-delivery-limit' for queue 'q' in vhost '/': received "
	f.Add(start + "'-1' but current is '5'")
	f.Add(start + "none but current is the value 'a' of type 'longstr'")
	f.Add(start + "the val...")
	f.Fuzz(func(t *testing.T, reason string) {
		cfg := amqp.QueueConfig{Arguments: amqp091.Table{deliveryLimitArg: noDeliveryLimit}}
		if !adoptSetting(&cfg, reason, nil) {
			require.Equal(t, amqp091.Table{deliveryLimitArg: noDeliveryLimit}, cfg.Arguments)
		}
		require.NoError(t, cfg.Arguments.Validate())
	})
}

func TestLongNamesStayApartWithASuffix(t *testing.T) {
	long := strings.Repeat("茶", 84)
	one, two := withSuffix(long+"a", rescueSuffix), withSuffix(long+"b", rescueSuffix)
	require.NotEqual(t, one, two)
	require.LessOrEqual(t, len(one), maxShortString)
	require.True(t, utf8.ValidString(one))
}
