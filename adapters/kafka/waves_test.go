package kafka

import (
	"flag"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The seed is fixed unless -rapid.seed is given.
func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

func TestWavesKeepEachKeyInOrderAndWasteNoRoundTrip(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var recs []*sarama.ProducerMessage
		counts, most := map[string]int{}, 1
		for i, key := range rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "b", "c"}), 1, 30).Draw(t, "keys") {
			recs = append(recs, &sarama.ProducerMessage{Offset: int64(i)})
			if key != "" {
				recs[i].Key = sarama.StringEncoder(key)
				counts[key]++
				most = max(most, counts[key])
			}
		}

		all := waves(recs)
		require.Len(t, all, most)
		var sent []*sarama.ProducerMessage
		last := map[sarama.Encoder]int64{}
		for _, wave := range all {
			inWave := map[sarama.Encoder]bool{}
			for _, rec := range wave {
				require.False(t, inWave[rec.Key], "two records of one key are under way at once")
				if rec.Key != nil {
					require.GreaterOrEqual(t, rec.Offset, last[rec.Key])
					inWave[rec.Key], last[rec.Key] = true, rec.Offset
				}
			}
			sent = append(sent, wave...)
		}
		require.ElementsMatch(t, recs, sent)
	})
}
