package grouping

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
		require.Equal(t, 1, p.size, "the first message must have no neighbours")
		require.False(t, p.bypass(), "a backlog must wait for groups, not run all at once")
		for range 500 {
			switch random.IntN(4) {
			case 0:
				p.clashed()
				require.Equal(t, 1, p.slots)
			case 1:
				p.foundOnlyRepeats()
			default:
				p.committed(time.Duration(random.Int64N(int64(2 * patience))))
			}
			require.True(t, p.size >= 1 && p.size <= p.maxSize && p.slots >= 1 && p.slots <= maxSlots, "seed %d: %+v", seed, p)
		}
		for range maxCooldown {
			p.committed(0)
		}
		require.Equal(t, [2]int{p.maxSize, maxSlots}, [2]int{p.size, p.slots}, "seed %d", seed)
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
