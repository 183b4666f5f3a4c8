package kafka_test

import (
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestAReplayedForeignRecordIsWhatTheHandlerFirstSaw(t *testing.T) {
	t.Parallel()
	const key = "\x00\xff\x01customer"
	for name, value := range map[string][]byte{"Tombstone": nil, "EmptyValue": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			target := sharedTarget(t)
			topic := adaptertest.Topic(t, target.Open(t, onePartition))
			sc := sarama.NewConfig()
			sc.Metadata.Full, sc.Producer.Return.Successes = false, true
			producer, err := sarama.NewSyncProducer(addrs(target), sc)
			require.NoError(t, err)
			defer producer.Close()
			_, _, err = producer.SendMessage(&sarama.ProducerMessage{
				Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.ByteEncoder(value),
				Headers: []sarama.RecordHeader{{Key: []byte("bizId"), Value: []byte("A-1")}},
			})
			require.NoError(t, err)

			seen := adaptertest.CheckReplay(t, target, topic, testenv.Name("group"))
			assert.Equal(t, key, seen.Delivery.Key)
			assert.Equal(t, value, seen.Payload)
		})
	}
}
