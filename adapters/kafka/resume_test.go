package kafka

import (
	"math/rand/v2"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The logs have gaps, as compaction leaves. The answer is checked against a walk from the start.
func TestResumeFindsWhereTheLogsPart(t *testing.T) {
	t.Parallel()
	random, id := rand.New(rand.NewPCG(1, 2)), logID{"cluster", "topic"}
	for range 5000 {
		log := partitionLog{id: id, epoch: 99, oldest: random.Int64N(5)}
		var batches []*sarama.RecordBatch
		log.end = log.oldest
		for n, epoch := random.IntN(12), int32(0); n > 0; n-- {
			epoch += random.Int32N(3) / 2
			batch := &sarama.RecordBatch{FirstOffset: log.end + random.Int64N(4)/3*5, LastOffsetDelta: random.Int32N(4), PartitionLeaderEpoch: epoch}
			batches, log.end = append(batches, batch), batch.LastOffset()+1
		}
		log.batchAt = func(offset int64) (*sarama.RecordBatch, error) {
			require.True(t, log.oldest <= offset && offset < log.end, "offset %d is out of range", offset)
			for _, batch := range batches {
				if batch.LastOffset() >= offset {
					return batch, nil
				}
			}
			return nil, nil
		}

		at := position{offset: log.oldest + random.Int64N(40), log: id, epoch: random.Int32N(4)}
		want := min(at.offset, log.end)
		for _, batch := range batches {
			if batch.PartitionLeaderEpoch > at.epoch {
				want = min(want, batch.FirstOffset)
			}
		}
		got, problem, err := log.resume(at)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, want != at.offset, problem == tailLost)
	}
}

func TestOffsetMirroredFromAnotherClusterHolds(t *testing.T) {
	t.Parallel()
	log := partitionLog{id: logID{"here", "copy"}, epoch: 5, end: 10}
	offset, problem, err := log.resume(position{offset: 7, log: logID{"there", "original"}})
	require.NoError(t, err)
	assert.Empty(t, problem)
	assert.EqualValues(t, 7, offset)
}

func FuzzStamp(f *testing.F) {
	f.Add(int64(5), int32(2), "id", "a \"cluster\"\n", `oncemill/1 offset=5 epoch=2 topic="id" cluster=`)
	f.Add(int64(0), int32(0), "", "", "")
	f.Fuzz(func(t *testing.T, offset int64, epoch int32, topic, cluster, foreign string) {
		at := position{offset: offset, epoch: epoch, log: logID{cluster, topic}}
		assert.Equal(t, at, committedPosition(offset, at.stamp()))
		assert.Equal(t, position{offset: offset + 1}, committedPosition(offset+1, at.stamp()))
		assert.Equal(t, offset, committedPosition(offset, foreign).offset)
	})
}

// Kafka 4 can no longer write this format, so the block is made by hand.
func TestUnpackReadsTheFormatBeforeBatches(t *testing.T) {
	t.Parallel()
	plain := func(offset int64, value string) *sarama.MessageBlock {
		return &sarama.MessageBlock{Offset: offset, Msg: &sarama.Message{Version: 1, Value: []byte(value)}}
	}
	packed := &sarama.MessageBlock{Offset: 12, Msg: &sarama.Message{Version: 1, Set: &sarama.MessageSet{
		Messages: []*sarama.MessageBlock{plain(0, "read before"), plain(1, "a"), plain(2, "b")},
	}}}
	block := &sarama.FetchResponseBlock{RecordsSet: []*sarama.Records{{MsgSet: &sarama.MessageSet{Messages: []*sarama.MessageBlock{packed, plain(13, "c")}}}}}
	got := map[int64]string{}
	for _, rec := range unpack(block, "topic", 0, position{offset: 11}, sarama.ReadCommitted).records {
		got[rec.Offset] = string(rec.Value)
	}
	assert.Equal(t, map[int64]string{11: "a", 12: "b", 13: "c"}, got)
}
