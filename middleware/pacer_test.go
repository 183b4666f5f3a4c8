package middleware

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestThePacerStaysInBoundsAndRecovers(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := newPacer(2 + random.IntN(1023))
		require.True(t, p.bypass(), "the first message must run alone")
		for range 500 {
			if random.IntN(4) == 0 {
				p.clashed()
				require.Equal(t, 1, p.lanes)
			} else {
				p.committed(time.Duration(random.Int64N(int64(2 * patience))))
			}
			require.True(t, p.size >= 1 && p.size <= p.maxSize && p.lanes >= 1 && p.lanes <= maxLanes, "seed %d: %+v", seed, p)
		}
		for range maxCalm {
			p.committed(0)
		}
		require.Equal(t, [2]int{p.maxSize, maxLanes}, [2]int{p.size, p.lanes}, "seed %d", seed)
	}
}

func TestEndlessClashesEndGrouping(t *testing.T) {
	p := newPacer(1024)
	p.committed(0)
	require.False(t, p.bypass())
	for range 11 {
		p.clashed()
	}
	require.True(t, p.bypass())
}
